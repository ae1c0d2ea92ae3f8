; The thread pool, and the CPython builtin that hands it work. native.py joins this to arguments.ll.

%Job = type {
  ptr,         ; 0 task
  ptr,         ; 1 argument words
  i64,         ; 2 total units
  i64,         ; 3 units in a chunk
  [2 x i64],   ; 4 fault
  [10 x i64],  ;   keeps the counter on its own cache line
  i64          ; 6 next unit
}
; The state is 0 while spinning, 1 when offered a job, 2 while running it, 3 while asleep on the lock.
%Worker = type { i32, ptr, ptr, i64, [12 x i64] }  ; state, lock, job, thread number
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

; Takes chunks until none is left or a guard has failed.
define internal void @work(ptr %job, i64 %thread) nounwind {
entry:
  %task = load ptr, ptr %job
  %words.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %total.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %chunk.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %fault = getelementptr %Job, ptr %job, i32 0, i32 4
  %next = getelementptr %Job, ptr %job, i32 0, i32 6
  %words = load ptr, ptr %words.at
  %total = load i64, ptr %total.at
  %chunk = load i64, ptr %chunk.at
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
  call void %task(ptr %words, i64 %first, i64 %last, i64 %total, i64 %thread, ptr %fault)
  br label %take
done:
  ret void
}

; A worker's whole life. It spins for a moment after each job, since the phases of a launch follow closely.
define void @serve(ptr %worker) nounwind {
entry:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %thread.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  br label %look
look:
  %spins = phi i32 [0, %entry], [%more, %pause], [0, %run], [0, %offered], [0, %sleep], [0, %tired]
  %state = load atomic i32, ptr %worker monotonic, align 4
  %wanted = icmp eq i32 %state, 1
  br i1 %wanted, label %offered, label %pause
pause:
  $pause
  %more = add i32 %spins, 1
  %patient = icmp ult i32 %more, 4000
  br i1 %patient, label %look, label %tired
tired:
  %dozing = cmpxchg ptr %worker, i32 0, i32 3 acq_rel monotonic
  %dozed = extractvalue {i32, i1} %dozing, 1
  br i1 %dozed, label %sleep, label %look
sleep:
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
offered:
  %taking = cmpxchg ptr %worker, i32 1, i32 2 acquire monotonic
  %taken = extractvalue {i32, i1} %taking, 1
  br i1 %taken, label %run, label %look
run:
  %job = load ptr, ptr %job.at
  %thread = load i64, ptr %thread.at
  call void @work(ptr %job, i64 %thread)
  store atomic i32 0, ptr %worker release, align 4
  br label %look
}

; Runs a job with up to %helpers workers, or alone if another launch has the pool.
define internal void @share(ptr %pool, ptr %job, i64 %helpers) nounwind {
entry:
  %claim = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %mine = extractvalue {i64, i1} %claim, 1
  br i1 %mine, label %offer, label %alone
alone:
  call void @work(ptr %job, i64 0)
  ret void
offer:
  %i = phi i64 [0, %entry], [%i.next, %offered]
  %worker = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %i
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  store ptr %job, ptr %job.at
  %was = atomicrmw xchg ptr %worker, i32 1 acq_rel
  %asleep = icmp eq i32 %was, 3
  br i1 %asleep, label %wake, label %offered
wake:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %offered
offered:
  %i.next = add i64 %i, 1
  %others = icmp ult i64 %i.next, %helpers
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
  call i32 @PyThread_acquire_lock_timed(ptr %held, i64 50, i32 0)
  br label %wait
collected:
  %k.next = add i64 %k, 1
  %rest = icmp ult i64 %k.next, %helpers
  br i1 %rest, label %collect, label %done
done:
  store atomic i64 0, ptr %pool release, align 8
  ret void
}

define internal i64 @integer(ptr %arguments, i64 %i) nounwind {
  %at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %at
  %value = call i64 @PyLong_AsLongLong(ptr %object)
  ret i64 %value
}

; run(task, values, words, total[, chunk, pool, helpers]) returns 0, or the fault's 16 bytes.
; run(task, values, words, total, running) keeps the GIL, and returns 1 at once unless that dictionary is empty.
define ptr @run(ptr %self, ptr %arguments, i64 %given) nounwind "probe-stack"="inline-asm" {
entry:
  %job = alloca %Job, align 64
  store %Job zeroinitializer, ptr %job
  %words.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %total.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %chunk.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %fault = getelementptr %Job, ptr %job, i32 0, i32 4
  %address = call i64 @integer(ptr %arguments, i64 0)
  %task = inttoptr i64 %address to ptr
  %values.at = getelementptr ptr, ptr %arguments, i64 1
  %values = load ptr, ptr %values.at
  %count = call i64 @integer(ptr %arguments, i64 2)
  %total = call i64 @integer(ptr %arguments, i64 3)
  %words = alloca i64, i64 %count
  call void @pack(ptr %values, ptr %words)
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %choose, label %raise
raise:
  ret ptr null
choose:
  switch i64 %given, label %together [i64 4, label %alone  i64 5, label %ask]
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
  call void %task(ptr %words, i64 0, i64 %total, i64 %total, i64 0, ptr %fault)
  br label %report
alone:
  %saved.alone = call ptr @PyEval_SaveThread()
  call void %task(ptr %words, i64 0, i64 %total, i64 %total, i64 0, ptr %fault)
  br label %finish
together:
  %chunk = call i64 @integer(ptr %arguments, i64 4)
  %pool.address = call i64 @integer(ptr %arguments, i64 5)
  %helpers = call i64 @integer(ptr %arguments, i64 6)
  %pool = inttoptr i64 %pool.address to ptr
  store ptr %task, ptr %job
  store ptr %words, ptr %words.at
  store i64 %total, ptr %total.at
  store i64 %chunk, ptr %chunk.at
  %saved.together = call ptr @PyEval_SaveThread()
  call void @share(ptr %pool, ptr %job, i64 %helpers)
  br label %finish
finish:
  %saved = phi ptr [%saved.alone, %alone], [%saved.together, %together]
  call void @PyEval_RestoreThread(ptr %saved)
  br label %report
report:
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
