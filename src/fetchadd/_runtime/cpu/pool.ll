; The thread pool, and the CPython builtins that hand it work. native.py joins this to arguments.ll.

%Job = type {
  ptr,         ; 0 task
  ptr,         ; 1 argument words
  i64,         ; 2 phase
  i64,         ; 3 the unit after the last
  i64,         ; 4 units in a chunk
  i64,         ; 5 workers
  i64,         ; 6 added to a thread's number; if it is negative, the task is told its chunk's number instead
  ptr,         ; 7 pool
  [2 x i64],   ; 8 fault
  [6 x i64],   ;   keeps the counter on its own cache line
  i64          ; 10 next unit
}
; The state is 0 when idle, 1 when offered a job, and 2 while running it.
%Worker = type { i32, i32, ptr, ptr, i64, [12 x i64] }  ; state, whether it is asleep on the lock, lock, job, number
; Whether a launch has the pool, a lock that is always held, and the workers.
%Pool = type { i64, ptr, [14 x i64], [0 x %Worker] }

declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyErr_Occurred()
declare i64 @PyDict_Size(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)

define internal i64 @field(ptr %job, i64 %number) nounwind {
  %at = getelementptr i64, ptr %job, i64 %number
  %value = load i64, ptr %at
  ret i64 %value
}

; Wakes the worker of this number, if the job has one and it is asleep.
define internal void @wake(ptr %job, i64 %number) nounwind {
entry:
  %helpers = call i64 @field(ptr %job, i64 5)
  %wanted = icmp ule i64 %number, %helpers
  br i1 %wanted, label %look, label %done
look:
  %pool.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %pool = load ptr, ptr %pool.at
  %k = sub i64 %number, 1
  %asleep.at = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %k, i32 1
  %was = atomicrmw xchg ptr %asleep.at, i32 0 seq_cst
  %asleep = icmp ne i32 %was, 0
  br i1 %asleep, label %release, label %done
release:
  %lock.at = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %k, i32 2
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; Wakes two more threads, so that all are awake in logarithmic time. Then takes chunks until none is left or a guard
; has failed.
define internal void @work(ptr %job, i64 %thread) nounwind {
entry:
  %twice = shl i64 %thread, 1
  %left = add i64 %twice, 1
  %right = add i64 %twice, 2
  call void @wake(ptr %job, i64 %left)
  call void @wake(ptr %job, i64 %right)
  %task = load ptr, ptr %job
  %words.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %fault = getelementptr %Job, ptr %job, i32 0, i32 8
  %next = getelementptr %Job, ptr %job, i32 0, i32 10
  %words = load ptr, ptr %words.at
  %phase = call i64 @field(ptr %job, i64 2)
  %total = call i64 @field(ptr %job, i64 3)
  %chunk = call i64 @field(ptr %job, i64 4)
  %base = call i64 @field(ptr %job, i64 6)
  %in.parts = icmp slt i64 %base, 0
  %number = add i64 %base, %thread
  br label %take
take:
  %first = atomicrmw add ptr %next, i64 %chunk monotonic
  %failed = load atomic i64, ptr %fault monotonic, align 8
  %sound = icmp eq i64 %failed, 0
  %inside = icmp ult i64 %first, %total
  %go = and i1 %sound, %inside
  br i1 %go, label %run, label %done
run:
  %end = add i64 %first, %chunk
  %last = call i64 @llvm.umin.i64(i64 %end, i64 %total)
  %part = udiv i64 %first, %chunk
  %told = select i1 %in.parts, i64 %part, i64 %number
  call void %task(ptr %words, i64 %first, i64 %last, i64 %phase, i64 %told, ptr %fault)
  br label %take
done:
  ret void
}

; A worker's whole life. It spins for a moment after each job, since the phases of a launch follow closely.
define void @serve(ptr %worker) nounwind {
entry:
  %asleep = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %thread.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  br label %look
look:
  %spins = phi i32 [0, %entry], [%more, %pause], [0, %run], [0, %offered], [0, %sleep], [0, %late]
  %state = load atomic i32, ptr %worker monotonic, align 4
  %wanted = icmp eq i32 %state, 1
  br i1 %wanted, label %offered, label %pause
pause:
  $pause
  %more = add i32 %spins, 1
  %patient = icmp ult i32 %more, 4000
  br i1 %patient, label %look, label %tired
tired:
  ; Either this sees the offer, or whoever wakes it sees that it is asleep.
  store atomic i32 1, ptr %asleep seq_cst, align 4
  %now = load atomic i32, ptr %worker seq_cst, align 4
  %missed = icmp eq i32 %now, 1
  br i1 %missed, label %late, label %sleep
late:
  %was = atomicrmw xchg ptr %asleep, i32 0 seq_cst
  %woken = icmp eq i32 %was, 0
  br i1 %woken, label %sleep, label %look
sleep:
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
offered:
  %taking = cmpxchg ptr %worker, i32 1, i32 2 seq_cst monotonic
  %taken = extractvalue {i32, i1} %taking, 1
  br i1 %taken, label %run, label %look
run:
  %job = load ptr, ptr %job.at
  %thread = load i64, ptr %thread.at
  call void @work(ptr %job, i64 %thread)
  store atomic i32 0, ptr %worker release, align 4
  br label %look
}

; Runs a job with its workers.
define internal void @share(ptr %pool, ptr %job) nounwind {
entry:
  %helpers = call i64 @field(ptr %job, i64 5)
  %none = icmp eq i64 %helpers, 0
  br i1 %none, label %alone, label %offer
alone:
  call void @work(ptr %job, i64 0)
  ret void
offer:
  ; From the last, so that a worker has its offer before the one that wakes it does.
  %left = phi i64 [%helpers, %entry], [%i, %offer]
  %i = sub i64 %left, 1
  %worker = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %i
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  store ptr %job, ptr %job.at
  store atomic i32 1, ptr %worker seq_cst, align 4
  %others = icmp ne i64 %i, 0
  br i1 %others, label %offer, label %join
join:
  call void @work(ptr %job, i64 0)
  br label %collect
collect:
  ; An offer that has not been taken yet is withdrawn rather than waited for.
  %k = phi i64 [0, %join], [%k.next, %collected]
  %helper = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %k
  cmpxchg ptr %helper, i32 1, i32 0 monotonic monotonic
  br label %wait
wait:
  %spins = phi i64 [0, %collect], [%more, %pause], [%more, %nap]
  %state = load atomic i32, ptr %helper acquire, align 4
  %running = icmp eq i32 %state, 2
  br i1 %running, label %pause, label %collected
pause:
  $pause
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 20000
  br i1 %patient, label %wait, label %nap
nap:
  %held.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %held = load ptr, ptr %held.at
  $nap
  br label %wait
collected:
  %k.next = add i64 %k, 1
  %rest = icmp ult i64 %k.next, %helpers
  br i1 %rest, label %collect, label %done
done:
  ret void
}

define internal i64 @integer(ptr %arguments, i64 %i) nounwind {
  %at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %at
  %value = call i64 @PyLong_AsLongLong(ptr %object)
  ret i64 %value
}

define internal ptr @outcome(ptr %fault) nounwind {
entry:
  %guard = load i64, ptr %fault
  %passed = icmp eq i64 %guard, 0
  br i1 %passed, label %success, label %failure
success:
  %zero = call ptr @PyLong_FromLongLong(i64 0)
  ret ptr %zero
failure:
  %record = call ptr @PyBytes_FromStringAndSize(ptr %fault, i64 16)
  ret ptr %record
}

; alone(task, words, values, size[, running]) runs phase 0 on this thread. It returns 0, or the fault's 16 bytes.
; The size must be one that `classify` takes. Given `running`, it keeps the GIL, and returns 1 at once unless that
; dictionary is empty.
define ptr @alone(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %fault = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %fault
  %address = call i64 @integer(ptr %arguments, i64 0)
  %task = inttoptr i64 %address to ptr
  %count = call i64 @integer(ptr %arguments, i64 1)
  %values.at = getelementptr ptr, ptr %arguments, i64 2
  %size.at = getelementptr ptr, ptr %arguments, i64 3
  %values = load ptr, ptr %values.at
  %size = load ptr, ptr %size.at
  %words = alloca i64, i64 %count
  %end = call ptr @pack(ptr %values, ptr %words)
  %axes = call {i64, i64} @axes(ptr %size, ptr %end)
  %total = extractvalue {i64, i64} %axes, 1
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %choose, label %raise
raise:
  ret ptr null
choose:
  %keeps = icmp eq i64 %given, 5
  br i1 %keeps, label %ask, label %long
ask:
  %running.at = getelementptr ptr, ptr %arguments, i64 4
  %running = load ptr, ptr %running.at
  %others = call i64 @PyDict_Size(ptr %running)
  %idle = icmp eq i64 %others, 0
  br i1 %idle, label %brief, label %busy
busy:
  %one = call ptr @PyLong_FromLongLong(i64 1)
  ret ptr %one
brief:
  call void %task(ptr %words, i64 0, i64 %total, i64 0, i64 0, ptr %fault)
  br label %report
long:
  %saved = call ptr @PyEval_SaveThread()
  call void %task(ptr %words, i64 0, i64 %total, i64 0, i64 0, ptr %fault)
  call void @PyEval_RestoreThread(ptr %saved)
  br label %report
report:
  %result = call ptr @outcome(ptr %fault)
  ret ptr %result
}

; run(task, words, values, steps, count, pool) runs steps until one fails, and returns as `alone` does.
; `steps` is a tuple of six integers for each: its first unit, and the job's fields 2 to 6.
; If another launch has the pool, this thread does all the work.
define ptr @run(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %job = alloca %Job, align 64
  store %Job zeroinitializer, ptr %job
  %words.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %phase.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %helpers.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %pool.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %fault = getelementptr %Job, ptr %job, i32 0, i32 8
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 10
  %address = call i64 @integer(ptr %arguments, i64 0)
  %count = call i64 @integer(ptr %arguments, i64 1)
  %values.at = getelementptr ptr, ptr %arguments, i64 2
  %listed.at = getelementptr ptr, ptr %arguments, i64 3
  %values = load ptr, ptr %values.at
  %listed = load ptr, ptr %listed.at
  %length = call i64 @integer(ptr %arguments, i64 4)
  %pool.address = call i64 @integer(ptr %arguments, i64 5)
  %pool = inttoptr i64 %pool.address to ptr
  %words = alloca i64, i64 %count
  %steps = alloca [6 x i64], i64 %length
  call ptr @pack(ptr %values, ptr %words)
  call ptr @pack(ptr %listed, ptr %steps)
  store i64 %address, ptr %job
  store ptr %words, ptr %words.at
  store ptr %pool, ptr %pool.at
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %start, label %raise
raise:
  ret ptr null
start:
  %saved = call ptr @PyEval_SaveThread()
  %wanted = icmp ne i64 %pool.address, 0
  br i1 %wanted, label %claim, label %ready
claim:
  %pair = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %claimed = extractvalue {i64, i1} %pair, 1
  br label %ready
ready:
  %mine = phi i1 [false, %start], [%claimed, %claim]
  br label %step
step:
  %k = phi i64 [0, %ready], [%k.next, %step]
  %first.at = getelementptr [6 x i64], ptr %steps, i64 %k, i64 0
  %rest.at = getelementptr [6 x i64], ptr %steps, i64 %k, i64 1
  %first = load i64, ptr %first.at
  %rest = load [5 x i64], ptr %rest.at
  %asked = extractvalue [5 x i64] %rest, 3
  %helpers = select i1 %mine, i64 %asked, i64 0
  store i64 %first, ptr %next.at
  store [5 x i64] %rest, ptr %phase.at
  store i64 %helpers, ptr %helpers.at
  call void @share(ptr %pool, ptr %job)
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %length
  br i1 %more, label %step, label %finish
finish:
  br i1 %mine, label %release, label %report
release:
  store atomic i64 0, ptr %pool release, align 8
  br label %report
report:
  call void @PyEval_RestoreThread(ptr %saved)
  %result = call ptr @outcome(ptr %fault)
  ret ptr %result
}
