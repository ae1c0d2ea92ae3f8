; The thread pool. launches.ll hands it work, and builtins.py joins the files.

%Job = type {
  ptr,         ; 0 task
  ptr,         ; 1 argument words
  i64,         ; 2 phase
  i64,         ; 3 the unit after the last
  i64,         ; 4 units in a chunk
  i64,         ; 5 workers
  i64,         ; 6 added to a thread's number; if it is negative, the task is told its chunk's number instead
  i64,         ; 7 units in the shortest slice of a chunk, or 0 if the step cannot be interrupted
  i64,         ; 8 units in the longest
  ptr,         ; 9 pool
  [2 x i64],   ; 10 fault
  ptr,         ; 11 the launching thread's state, for the GIL
  i64,         ; 12 when it last looked for signals
  i64,         ; 13 the first unit
  %Share,      ; 14 all the units, when there are no workers
  i64,         ; 15 the first unit of the chunk that the fault came from
  i64,         ; 16 a lock for that and the fault
  ptr,         ; 17 the %Team that stands in for the workers, or null
  i64          ; 18 1 if a thread takes half of what is left of its own share at a time
}
; The units that a thread starts on: the next, and the one after the last. Others take from them when they run out.
; So a thread meets the same data in each of a series of launches, and finds it in its own cache.
%Share = type { i64, i64 }
; Another library's OpenMP threads: its GOMP_parallel, its omp_get_thread_num, and how many there are, or 0 after a fork.
%Team = type { ptr, ptr, i64 }
; The state is 0 when idle, 1 when offered a job, and 2 while running it.
; Then come whether it is asleep on the lock, the lock, the job, its number, and how many nanoseconds it may spin.
%Worker = type { i32, i32, ptr, ptr, i64, i64, [3 x i64], %Share, [6 x i64] }
; Whether a launch has the pool, a lock that is always held, and the workers. The header is laid out as a worker is,
; and has the launching thread's patience and share.
%Pool = type { i64, ptr, [14 x i64], [0 x %Worker] }

declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()

; Other libraries have a thread flush subnormal floats to zero, as XLA does, and a new thread inherits that.
; This turns it off, and returns the mode to go back to.
define internal i64 @plain.floats() nounwind {
entry:
  %cell = alloca i64
  $get_mode
  %unusual = and i64 %mode, $flushing
  %usual = icmp eq i64 %unusual, 0
  br i1 %usual, label %done, label %change
change:
  %plain = xor i64 %mode, %unusual
  call void @set.floats(i64 %plain)
  br label %done
done:
  ret i64 %mode
}

define internal void @set.floats(i64 %mode) nounwind {
  %cell = alloca i64
  $set_mode
  ret void
}

define internal void @restore.floats(i64 %mode) nounwind {
entry:
  %unusual = and i64 %mode, $flushing
  %usual = icmp eq i64 %unusual, 0
  br i1 %usual, label %done, label %change
change:
  call void @set.floats(i64 %mode)
  br label %done
done:
  ret void
}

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
  %pool.at = getelementptr %Job, ptr %job, i32 0, i32 9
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

declare $clock

define internal i64 @nanoseconds() nounwind {
  %at = alloca i64
  $now
  ret i64 %now
}

; Whether no fault has come from this unit or from before it. Later ones do not count, so the earliest is found.
define internal i1 @is.wanted(ptr %job, i64 %unit) nounwind {
  %fault = getelementptr %Job, ptr %job, i32 0, i32 10
  %place = getelementptr %Job, ptr %job, i32 0, i32 15
  %failed = load atomic i64, ptr %fault acquire, align 8
  %at = load atomic i64, ptr %place monotonic, align 8
  %sound = icmp eq i64 %failed, 0
  %earlier = icmp slt i64 %unit, %at
  %wanted = or i1 %sound, %earlier
  ret i1 %wanted
}

; Makes a fault the job's, unless that has an earlier one.
define internal void @keep(ptr %job, i64 %unit, i64 %guard, i64 %value) cold noinline nounwind {
entry:
  %fault = getelementptr %Job, ptr %job, i32 0, i32 10
  %value.at = getelementptr i64, ptr %fault, i64 1
  %place = getelementptr %Job, ptr %job, i32 0, i32 15
  %lock = getelementptr %Job, ptr %job, i32 0, i32 16
  br label %take
take:
  %held = atomicrmw xchg ptr %lock, i64 1 acquire
  %free = icmp eq i64 %held, 0
  br i1 %free, label %compare, label %take
compare:
  %wanted = call i1 @is.wanted(ptr %job, i64 %unit)
  br i1 %wanted, label %note, label %done
note:
  store atomic i64 %unit, ptr %place monotonic, align 8
  store i64 %value, ptr %value.at
  store atomic i64 %guard, ptr %fault release, align 8
  br label %done
done:
  store atomic i64 0, ptr %lock release, align 8
  ret void
}

; Runs some units.
define internal void @attempt(ptr %job, i64 %first, i64 %last, i64 %told) nounwind {
entry:
  %own = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %own
  %task = load ptr, ptr %job
  %words.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %words = load ptr, ptr %words.at
  %phase = call i64 @field(ptr %job, i64 2)
  call void %task(ptr %words, i64 %first, i64 %last, i64 %phase, i64 %told, ptr %own)
  %guard = load i64, ptr %own
  %passed = icmp eq i64 %guard, 0
  br i1 %passed, label %done, label %failed
failed:
  %value = call i64 @field(ptr %own, i64 1)
  call void @keep(ptr %job, i64 %first, i64 %guard, i64 %value)
  br label %done
done:
  ret void
}

; For the launching thread. Ten times a second it runs Python's signal handlers, and stops the job if one raises.
define internal void @listen(ptr %job, i64 %now) nounwind {
entry:
  %state.at = getelementptr %Job, ptr %job, i32 0, i32 11
  %last.at = getelementptr %Job, ptr %job, i32 0, i32 12
  %last = load i64, ptr %last.at
  %since = sub i64 %now, %last
  %due = icmp sgt i64 %since, 100000000
  br i1 %due, label %note, label %done
note:
  store i64 %now, ptr %last.at
  %begun = icmp ne i64 %last, 0
  br i1 %begun, label %ask, label %done
ask:
  %state = load ptr, ptr %state.at
  call void @PyEval_RestoreThread(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %stop, label %done
stop:
  call void @keep(ptr %job, i64 -1, i64 -2, i64 0)
  store i64 9223372036854775807, ptr %last.at
  br label %done
done:
  ret void
}

; Runs a chunk in slices, which grow 8 or 64 times while they are brief, and returns the length of the next.
define internal i64 @sliced(ptr %job, i64 %thread, i64 %first, i64 %last, i64 %told, i64 %length) nounwind {
entry:
  %least = call i64 @field(ptr %job, i64 7)
  %most = call i64 @field(ptr %job, i64 8)
  %begun = call i64 @nanoseconds()
  br label %slice
slice:
  %start = phi i64 [%first, %entry], [%stop, %next]
  %units = phi i64 [%length, %entry], [%units.next, %next]
  %before = phi i64 [%begun, %entry], [%now, %next]
  %end = add i64 %start, %units
  %stop = call i64 @llvm.umin.i64(i64 %end, i64 %last)
  call void @attempt(ptr %job, i64 %start, i64 %stop, i64 %told)
  %now = call i64 @nanoseconds()
  %launching = icmp eq i64 %thread, 0
  br i1 %launching, label %look, label %next
look:
  call void @listen(ptr %job, i64 %now)
  br label %next
next:
  %took = sub i64 %now, %before
  %brief = icmp slt i64 %took, 2000000
  %long = icmp sgt i64 %took, 100000000
  %whole = icmp eq i64 %end, %stop
  %grows = and i1 %brief, %whole
  %instant = icmp slt i64 %took, 20000
  %growth = select i1 %instant, i64 6, i64 3
  %longer = shl i64 %units, %growth
  %more = call i64 @llvm.umin.i64(i64 %longer, i64 %most)
  %kept = select i1 %long, i64 %least, i64 %units
  %units.next = select i1 %grows, i64 %more, i64 %kept
  %sound = call i1 @is.wanted(ptr %job, i64 %stop)
  %inside = icmp ult i64 %stop, %last
  %go = and i1 %sound, %inside
  br i1 %go, label %slice, label %done
done:
  ret i64 %units.next
}

define internal ptr @share.of(ptr %job, i64 %thread) nounwind {
  %helpers = call i64 @field(ptr %job, i64 5)
  %alone = icmp eq i64 %helpers, 0
  %pool.at = getelementptr %Job, ptr %job, i32 0, i32 9
  %pool = load ptr, ptr %pool.at
  %whole = getelementptr %Job, ptr %job, i32 0, i32 14
  %part = getelementptr %Worker, ptr %pool, i64 %thread, i32 7
  %share = select i1 %alone, ptr %whole, ptr %part
  ret ptr %share
}

; Gives each thread an equal number of whole chunks.
define internal void @deal(ptr %job) nounwind {
entry:
  %first.at = getelementptr %Job, ptr %job, i32 0, i32 13
  %first = load i64, ptr %first.at
  %total = call i64 @field(ptr %job, i64 3)
  %asked = call i64 @field(ptr %job, i64 4)
  %chunk = call i64 @llvm.umax.i64(i64 %asked, i64 1)
  %helpers = call i64 @field(ptr %job, i64 5)
  %threads = add i64 %helpers, 1
  %units = sub i64 %total, %first
  %whole = udiv i64 %units, %chunk
  br label %next
next:
  %thread = phi i64 [0, %entry], [%later, %next]
  %start = phi i64 [%first, %entry], [%stop, %next]
  %later = add i64 %thread, 1
  %scaled = mul i64 %whole, %later
  %rounded = add i64 %scaled, %helpers
  %chunks = udiv i64 %rounded, %threads
  %length = mul i64 %chunks, %chunk
  %end = add i64 %first, %length
  %more = icmp ult i64 %later, %threads
  %stop = select i1 %more, i64 %end, i64 %total
  %share = call ptr @share.of(ptr %job, i64 %thread)
  %stop.at = getelementptr %Share, ptr %share, i32 0, i32 1
  store i64 %start, ptr %share
  store i64 %stop, ptr %stop.at
  br i1 %more, label %next, label %done
done:
  ret void
}

; Wakes two more threads, so that all are awake in logarithmic time, and then works.
define internal void @start(ptr %job, i64 %thread) nounwind {
  %twice = shl i64 %thread, 1
  %left = add i64 %twice, 1
  %right = add i64 %twice, 2
  call void @wake(ptr %job, i64 %left)
  call void @wake(ptr %job, i64 %right)
  call void @work(ptr %job, i64 %thread)
  ret void
}

; What each thread of an OpenMP team runs.
define internal void @member(ptr %job) nounwind {
entry:
  %team.at = getelementptr %Job, ptr %job, i32 0, i32 17
  %team = load ptr, ptr %team.at
  %number.at = getelementptr %Team, ptr %team, i32 0, i32 1
  %number.of = load ptr, ptr %number.at
  %number = call i32 %number.of()
  %thread = zext i32 %number to i64
  %helpers = call i64 @field(ptr %job, i64 5)
  %wanted = icmp ule i64 %thread, %helpers
  br i1 %wanted, label %join, label %done
join:
  %mode = call i64 @plain.floats()
  call void @work(ptr %job, i64 %thread)
  call void @restore.floats(i64 %mode)
  br label %done
done:
  ret void
}

; Takes chunks, from its own share and then from the others', until none is left before the earliest fault.
define internal void @work(ptr %job, i64 %thread) nounwind {
entry:
  %helpers = call i64 @field(ptr %job, i64 5)
  %chunk = call i64 @field(ptr %job, i64 4)
  %base = call i64 @field(ptr %job, i64 6)
  %in.parts = icmp slt i64 %base, 0
  %number = add i64 %base, %thread
  %least = call i64 @field(ptr %job, i64 7)
  %deaf = icmp eq i64 %least, 0
  %halves.at = getelementptr %Job, ptr %job, i32 0, i32 18
  %halves = load i64, ptr %halves.at
  br label %look
look:
  %owner = phi i64 [%thread, %entry], [%owner, %whole], [%owner, %slices], [%other, %onward]
  %length = phi i64 [%least, %entry], [0, %whole], [%length.next, %slices], [%length, %onward]
  %share = call ptr @share.of(ptr %job, i64 %owner)
  %total.at = getelementptr %Share, ptr %share, i32 0, i32 1
  %total = load i64, ptr %total.at
  %seen = load atomic i64, ptr %share monotonic, align 8
  %some = icmp ult i64 %seen, %total
  br i1 %some, label %take, label %onward
take:
  %left = sub i64 %total, %seen
  %chunks = udiv i64 %left, %chunk
  %half = lshr i64 %chunks, 1
  %own = icmp eq i64 %owner, %thread
  %eager = select i1 %own, i64 %halves, i64 0
  %wished = mul i64 %half, %eager
  %count = call i64 @llvm.umax.i64(i64 %wished, i64 1)
  %units = mul i64 %count, %chunk
  %first = atomicrmw add ptr %share, i64 %units monotonic
  %inside = icmp ult i64 %first, %total
  br i1 %inside, label %check, label %onward
onward:
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %owner, %helpers
  %other = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %other, %thread
  br i1 %round, label %done, label %look
check:
  %sound = call i1 @is.wanted(ptr %job, i64 %first)
  br i1 %sound, label %run, label %onward
run:
  %end = add i64 %first, %units
  %last = call i64 @llvm.umin.i64(i64 %end, i64 %total)
  %part = udiv i64 %first, %chunk
  %told = select i1 %in.parts, i64 %part, i64 %number
  br i1 %deaf, label %whole, label %slices
whole:
  call void @attempt(ptr %job, i64 %first, i64 %last, i64 %told)
  br label %look
slices:
  %length.next = call i64 @sliced(ptr %job, i64 %thread, i64 %first, i64 %last, i64 %told, i64 %length)
  br label %look
done:
  ret void
}

; Pauses, and tells whether a thread that has been waiting since then may go on spinning.
define internal i1 @spin(ptr %patience.at, i64 %since) nounwind {
  $pause
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %patience = load atomic i64, ptr %patience.at monotonic, align 8
  %patient = icmp slt i64 %waited, %patience
  ret i1 %patient
}

; A worker's whole life. It spins for a moment after each job, since launches and their phases follow closely.
define void @serve(ptr %worker) nounwind {
entry:
  %asleep = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %thread.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %patience.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  call i64 @plain.floats()
  br label %idle
idle:
  %since = call i64 @nanoseconds()
  br label %look
look:
  %state = load atomic i32, ptr %worker monotonic, align 4
  %wanted = icmp eq i32 %state, 1
  br i1 %wanted, label %offered, label %pause
pause:
  %patient = call i1 @spin(ptr %patience.at, i64 %since)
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
  br i1 %woken, label %sleep, label %idle
sleep:
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %idle
offered:
  %taking = cmpxchg ptr %worker, i32 1, i32 2 seq_cst monotonic
  %taken = extractvalue {i32, i1} %taking, 1
  br i1 %taken, label %run, label %idle
run:
  %job = load ptr, ptr %job.at
  %thread = load i64, ptr %thread.at
  call void @start(ptr %job, i64 %thread)
  store atomic i32 0, ptr %worker release, align 4
  br label %idle
}

; Runs a job with its workers.
define internal void @share(ptr %pool, ptr %job) nounwind {
entry:
  call void @deal(ptr %job)
  %helpers = call i64 @field(ptr %job, i64 5)
  %none = icmp eq i64 %helpers, 0
  br i1 %none, label %alone, label %choose
alone:
  call void @work(ptr %job, i64 0)
  ret void
choose:
  %team.at = getelementptr %Job, ptr %job, i32 0, i32 17
  %team = load ptr, ptr %team.at
  %own = icmp eq ptr %team, null
  br i1 %own, label %offer, label %count
count:
  %all = load %Team, ptr %team
  %size.wide = extractvalue %Team %all, 2
  %gone = icmp eq i64 %size.wide, 0
  br i1 %gone, label %alone, label %borrow
borrow:
  ; The whole team, since OpenMP ends the threads that a region leaves out.
  %parallel = extractvalue %Team %all, 0
  %size = trunc i64 %size.wide to i32
  call void %parallel(ptr @member, ptr %job, i32 %size, i32 0)
  ret void
offer:
  ; From the last, so that a worker has its offer before the one that wakes it does.
  %left = phi i64 [%helpers, %choose], [%i, %offer]
  %i = sub i64 %left, 1
  %worker = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %i
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  store ptr %job, ptr %job.at
  store atomic i32 1, ptr %worker seq_cst, align 4
  %others = icmp ne i64 %i, 0
  br i1 %others, label %offer, label %join
join:
  call void @start(ptr %job, i64 0)
  %patience.at = getelementptr %Worker, ptr %pool, i32 0, i32 5
  %since = call i64 @nanoseconds()
  br label %collect
collect:
  ; An offer that has not been taken yet is withdrawn rather than waited for.
  %k = phi i64 [0, %join], [%k.next, %collected]
  %helper = getelementptr %Pool, ptr %pool, i32 0, i32 3, i64 %k
  cmpxchg ptr %helper, i32 1, i32 0 monotonic monotonic
  br label %wait
wait:
  %state = load atomic i32, ptr %helper acquire, align 4
  %running = icmp eq i32 %state, 2
  br i1 %running, label %pause, label %collected
pause:
  %patient = call i1 @spin(ptr %patience.at, i64 %since)
  br i1 %patient, label %wait, label %nap
nap:
  %held.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %held = load ptr, ptr %held.at
  $nap
  %least = call i64 @field(ptr %job, i64 7)
  %deaf = icmp eq i64 %least, 0
  br i1 %deaf, label %wait, label %hear
hear:
  %now = call i64 @nanoseconds()
  call void @listen(ptr %job, i64 %now)
  br label %wait
collected:
  %k.next = add i64 %k, 1
  %rest = icmp ult i64 %k.next, %helpers
  br i1 %rest, label %collect, label %done
done:
  ret void
}
