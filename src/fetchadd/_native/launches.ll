; The CPython builtins that run a launch on the pool.

%Step = type {
  i64,         ; 0 the first unit
  [7 x i64],   ; 1 the job's fields 2 to 8
  i64          ; 2 the job's field 18
}
; A launch that has been worked out, as repeats.py packs it. Its steps follow, and then pairs of the number of an
; argument word and the value that this must have. With no such pairs it has one step, which covers any size.
%Record = type {
  ptr,         ; 0 task
  i64,         ; 1 argument words
  i64,         ; 2 1 if it may keep the GIL
  i64,         ; 3 the time until which it serves its own thread, or 0 if it serves all for ever
  i64,         ; 4 the shortest time that is no surprise
  i64,         ; 5 the longest
  ptr,         ; 6 a lock for its scratch memory, or null
  ptr,         ; 7 pool
  ptr,         ; 8 team
  i64,         ; 9 steps
  i64,         ; 10 pairs
  [0 x %Step]
}

declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyLong_FromUnsignedLong($long)
declare $long @PyThread_get_thread_ident()
declare ptr @PyErr_Occurred()
declare i64 @PyDict_Size(ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare i32 @PyDict_Contains(ptr, ptr)
declare i32 @PyDict_DelItem(ptr, ptr)
declare ptr @PyTuple_Pack(i64, ...)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare void @Py_DecRef(ptr)

define internal ptr @argument(ptr %arguments, i64 %i) nounwind {
  %at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %at
  ret ptr %object
}

define internal i64 @integer(ptr %arguments, i64 %i) nounwind {
  %object = call ptr @argument(ptr %arguments, i64 %i)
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
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %describe, label %raise
raise:
  ret ptr null
describe:
  %record = call ptr @PyBytes_FromStringAndSize(ptr %fault, i64 16)
  ret ptr %record
}

; Runs steps without the GIL, and writes any fault. If another launch has the pool, this thread does all the work.
define internal void @perform(ptr %task, ptr %words, ptr %steps, i64 %length, ptr %pool, ptr %team, ptr %fault) nounwind {
entry:
  %job = alloca %Job, align 64
  %phase.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %helpers.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 13
  %halves.at = getelementptr %Job, ptr %job, i32 0, i32 18
  %mode = call i64 @plain.floats()
  %saved = call ptr @PyEval_SaveThread()
  %job.0 = insertvalue %Job zeroinitializer, ptr %task, 0
  %job.1 = insertvalue %Job %job.0, ptr %words, 1
  %job.9 = insertvalue %Job %job.1, ptr %pool, 9
  %job.11 = insertvalue %Job %job.9, ptr %saved, 11
  %job.17 = insertvalue %Job %job.11, ptr %team, 17
  store %Job %job.17, ptr %job
  %wanted = icmp ne ptr %pool, null
  br i1 %wanted, label %claim, label %ready
claim:
  %pair = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %claimed = extractvalue {i64, i1} %pair, 1
  br label %ready
ready:
  %mine = phi i1 [false, %entry], [%claimed, %claim]
  br label %step
step:
  %k = phi i64 [0, %ready], [%k.next, %step]
  %step.at = getelementptr %Step, ptr %steps, i64 %k
  %all = load %Step, ptr %step.at
  %first = extractvalue %Step %all, 0
  %rest = extractvalue %Step %all, 1
  %asked = extractvalue [7 x i64] %rest, 3
  %helpers = select i1 %mine, i64 %asked, i64 0
  store i64 %first, ptr %next.at
  store [7 x i64] %rest, ptr %phase.at
  store i64 %helpers, ptr %helpers.at
  %halves = extractvalue %Step %all, 2
  store i64 %halves, ptr %halves.at
  call void @share(ptr %pool, ptr %job)
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %length
  br i1 %more, label %step, label %finish
finish:
  br i1 %mine, label %release, label %done
release:
  store atomic i64 0, ptr %pool release, align 8
  br label %done
done:
  %found.at = getelementptr %Job, ptr %job, i32 0, i32 10
  %found = load [2 x i64], ptr %found.at
  store [2 x i64] %found, ptr %fault
  call void @restore.floats(i64 %mode)
  call void @PyEval_RestoreThread(ptr %saved)
  ret void
}

; run(task, words, values, steps, count, pool, team) returns 0, or the 16 bytes of a fault.
; `steps` is a tuple of the integers of each %Step.
define ptr @run(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %fault = alloca [2 x i64]
  %address = call i64 @integer(ptr %arguments, i64 0)
  %count = call i64 @integer(ptr %arguments, i64 1)
  %values = call ptr @argument(ptr %arguments, i64 2)
  %listed = call ptr @argument(ptr %arguments, i64 3)
  %length = call i64 @integer(ptr %arguments, i64 4)
  %pool.address = call i64 @integer(ptr %arguments, i64 5)
  %team.address = call i64 @integer(ptr %arguments, i64 6)
  %task = inttoptr i64 %address to ptr
  %pool = inttoptr i64 %pool.address to ptr
  %team = inttoptr i64 %team.address to ptr
  %words = alloca i64, i64 %count
  %steps = alloca %Step, i64 %length
  call ptr @pack(ptr %values, ptr %words)
  call ptr @pack(ptr %listed, ptr %steps)
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %start, label %raise
raise:
  ret ptr null
start:
  call void @perform(ptr %task, ptr %words, ptr %steps, i64 %length, ptr %pool, ptr %team, ptr %fault)
  %result = call ptr @outcome(ptr %fault)
  ret ptr %result
}

; Whether the argument words are as %count pairs say.
define internal i1 @matches(ptr %words, ptr %pairs, i64 %count) nounwind {
entry:
  br label %next
next:
  %k = phi i64 [0, %entry], [%k.next, %compare]
  %all = icmp eq i64 %k, %count
  br i1 %all, label %done, label %compare
compare:
  %pair = getelementptr [2 x i64], ptr %pairs, i64 %k
  %number = load i64, ptr %pair
  %expected = call i64 @field(ptr %pair, i64 1)
  %word = call i64 @field(ptr %words, i64 %number)
  %same = icmp eq i64 %word, %expected
  %k.next = add i64 %k, 1
  br i1 %same, label %next, label %done
done:
  ret i1 %all
}

; Lists a launch among those that are running, as claims.py does. Returns its key there, or null if memory ran out.
define internal ptr @list(ptr %repeat, ptr %values, ptr %unique) nounwind {
entry:
  %running = call ptr @PyTuple_GetItem(ptr %repeat, i64 4)
  %targets = call ptr @PyTuple_GetItem(ptr %repeat, i64 5)
  %waits = call ptr @PyTuple_GetItem(ptr %repeat, i64 6)
  %ident = call $long @PyThread_get_thread_ident()
  %thread = call ptr @PyLong_FromUnsignedLong($long %ident)
  %key = call ptr @PyLong_FromVoidPtr(ptr %unique)
  %has.thread = icmp ne ptr %thread, null
  %has.key = icmp ne ptr %key, null
  %has.both = and i1 %has.thread, %has.key
  br i1 %has.both, label %describe, label %done
describe:
  %made = call ptr (i64, ...) @PyTuple_Pack(i64 4, ptr %thread, ptr %values, ptr %targets, ptr %waits)
  %has.claim = icmp ne ptr %made, null
  br i1 %has.claim, label %enter, label %done
enter:
  %set = call i32 @PyDict_SetItem(ptr %running, ptr %key, ptr %made)
  call void @Py_DecRef(ptr %made)
  br label %done
done:
  %status = phi i32 [-1, %entry], [-1, %describe], [%set, %enter]
  %listed = icmp eq i32 %status, 0
  %spare = select i1 %listed, ptr null, ptr %key
  %result = select i1 %listed, ptr %key, ptr null
  call void @Py_DecRef(ptr %thread)
  call void @Py_DecRef(ptr %spare)
  ret ptr %result
}

define internal void @unlist(ptr %running, ptr %key) nounwind {
entry:
  %found = call i32 @PyDict_Contains(ptr %running, ptr %key)  ; a child of `fork` has forgotten it
  %there = icmp eq i32 %found, 1
  br i1 %there, label %remove, label %done
remove:
  call i32 @PyDict_DelItem(ptr %running, ptr %key)
  br label %done
done:
  call void @Py_DecRef(ptr %key)
  ret void
}

; Whether a record was made lately, by this thread, and under this number of threads.
define internal i1 @is.current(ptr %repeat, ptr %threads, i64 %until, i64 %now) nounwind {
  %owner = call ptr @PyTuple_GetItem(ptr %repeat, i64 2)
  %setting = call ptr @PyTuple_GetItem(ptr %repeat, i64 3)
  %owner.wide = call i64 @PyLong_AsUnsignedLongLongMask(ptr %owner)
  %ident = call $long @PyThread_get_thread_ident()
  %cell = alloca i64
  store i64 0, ptr %cell
  store $long %ident, ptr %cell
  %ident.wide = load i64, ptr %cell
  %same.thread = icmp eq i64 %owner.wide, %ident.wide
  %same.setting = icmp eq ptr %setting, %threads
  %recent = icmp slt i64 %now, %until
  %same = and i1 %same.thread, %same.setting
  %current = and i1 %same, %recent
  ret i1 %current
}

; repeat(repeat, size, values, rivals, threads) runs a launch like an earlier one. `repeat` is None, or as in repeats.py.
; The size must be one that `classify` takes. `rivals` has the entries to make way for.
; It returns 0, the 16 bytes of a fault, the nanoseconds that it took if those are a surprise, or -1 if it did not run.
define ptr @repeat(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %fault = alloca [2 x i64]
  %own.step = alloca %Step
  store [2 x i64] zeroinitializer, ptr %fault
  %repeat = load ptr, ptr %arguments
  %unknown = icmp eq ptr %repeat, @none
  br i1 %unknown, label %decline, label %read
read:
  %size = call ptr @argument(ptr %arguments, i64 1)
  %values = call ptr @argument(ptr %arguments, i64 2)
  %rivals = call ptr @argument(ptr %arguments, i64 3)
  %bytes = call ptr @PyTuple_GetItem(ptr %repeat, i64 0)
  %scratch = call ptr @PyTuple_GetItem(ptr %repeat, i64 1)
  %record.at = call ptr @PyBytes_AsString(ptr %bytes)
  %record = load %Record, ptr %record.at
  %task = extractvalue %Record %record, 0
  %count = extractvalue %Record %record, 1
  %words = alloca i64, i64 %count
  %middle = call ptr @pack(ptr %values, ptr %words)
  %end = call ptr @pack(ptr %scratch, ptr %middle)
  %axes = call {i64, i64} @axes(ptr %size, ptr %end)
  %total = extractvalue {i64, i64} %axes, 1
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %choose, label %raise
choose:
  %others = call i64 @PyDict_Size(ptr %rivals)
  %idle = icmp eq i64 %others, 0
  br i1 %idle, label %measure, label %decline
measure:
  %keeps = extractvalue %Record %record, 2
  %is.brief = trunc i64 %keeps to i1
  br i1 %is.brief, label %brief, label %long
brief:
  %mode = call i64 @plain.floats()
  call void %task(ptr %words, i64 0, i64 %total, i64 0, i64 0, ptr %fault)
  call void @restore.floats(i64 %mode)
  br label %report
long:
  %begun = call i64 @nanoseconds()
  %until = extractvalue %Record %record, 3
  %lasts = icmp eq i64 %until, 0
  br i1 %lasts, label %compare, label %date
date:
  %threads = call ptr @argument(ptr %arguments, i64 4)
  %current = call i1 @is.current(ptr %repeat, ptr %threads, i64 %until, i64 %begun)
  br i1 %current, label %compare, label %decline
compare:
  %length = extractvalue %Record %record, 9
  %pairs = extractvalue %Record %record, 10
  %steps.at = getelementptr %Record, ptr %record.at, i32 0, i32 11
  %pairs.at = getelementptr %Step, ptr %steps.at, i64 %length
  %alike = call i1 @matches(ptr %words, ptr %pairs.at, i64 %pairs)
  br i1 %alike, label %claim, label %decline
claim:
  %running = call ptr @PyTuple_GetItem(ptr %repeat, i64 4)
  %key = call ptr @list(ptr %repeat, ptr %values, ptr %fault)
  %listed = icmp ne ptr %key, null
  br i1 %listed, label %confirm, label %raise
confirm:
  ; Without a GIL, another launch may have begun meanwhile.
  %all = call i64 @PyDict_Size(ptr %rivals)
  %alone = icmp ule i64 %all, 1
  br i1 %alone, label %lock, label %withdraw
lock:
  %shared = extractvalue %Record %record, 6
  %needs.none = icmp eq ptr %shared, null
  %own.lock = alloca i64
  store i64 0, ptr %own.lock
  %lock.at = select i1 %needs.none, ptr %own.lock, ptr %shared
  %held = atomicrmw xchg ptr %lock.at, i64 1 acquire
  %free = icmp eq i64 %held, 0
  br i1 %free, label %start, label %withdraw
withdraw:
  call void @unlist(ptr %running, ptr %key)
  br label %decline
start:
  %model = load %Step, ptr %steps.at
  %ending = insertvalue %Step %model, i64 %total, 1, 1
  %whole = insertvalue %Step %ending, i64 %total, 1, 2
  store %Step %whole, ptr %own.step
  %any.size = icmp eq i64 %pairs, 0
  %steps = select i1 %any.size, ptr %own.step, ptr %steps.at
  %pool = extractvalue %Record %record, 7
  %team = extractvalue %Record %record, 8
  call void @perform(ptr %task, ptr %words, ptr %steps, i64 %length, ptr %pool, ptr %team, ptr %fault)
  call void @unlist(ptr %running, ptr %key)
  %guard = load i64, ptr %fault
  %passed = icmp eq i64 %guard, 0
  br i1 %passed, label %judge, label %report
judge:
  ; After a fault the scratch memory is in no known state, so it stays locked.
  store atomic i64 0, ptr %lock.at release, align 8
  %ended = call i64 @nanoseconds()
  %took = sub i64 %ended, %begun
  %shortest = extractvalue %Record %record, 4
  %longest = extractvalue %Record %record, 5
  %short = icmp slt i64 %took, %shortest
  %slow = icmp sgt i64 %took, %longest
  %surprising = or i1 %short, %slow
  %positive = or i64 %took, 1
  %told = select i1 %surprising, i64 %positive, i64 0
  %time = call ptr @PyLong_FromLongLong(i64 %told)
  ret ptr %time
report:
  %result = call ptr @outcome(ptr %fault)
  ret ptr %result
decline:
  %declined = call ptr @PyLong_FromLongLong(i64 -1)
  ret ptr %declined
raise:
  ret ptr null
}
