; Reads a launch's arguments straight from CPython's and NumPy's objects. In Python that would be most of a small launch.
; Names that start with a dollar are filled in by builtins.py.

; After the object header, as in NumPy's ndarraytypes.h: data, ndim, shape, strides, base, dtype, flags.
%Array = type { i64, i32, ptr, ptr, ptr, ptr, i32 }
; Likewise for a dtype: the scalar type; kind, byte order and type number in one word; flags; the element size.
%DType = type { ptr, i64, i64, i64 }

; As in dlpack.h: data, the device's type and number, rank, dtype, shape, strides in elements, offset in bytes.
%DLTensor = type { i64, i32, i32, i32, i32, ptr, ptr, i64 }

declare void @PyErr_Clear()
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyType_GetFlags(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare void @Py_IncRef(ptr)
declare ptr @new_array(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @set_base(ptr, ptr)
@ndarray = external global i8
@int = external global i8
@none = external global i8
@tuple = external global i8

; Writes the argument words for a tuple of NumPy arrays, Python integers and other scalars. None takes no word.
; Returns where they end.
define internal ptr @pack(ptr %tuple, ptr %words) nounwind {
entry:
  %count = call i64 @PyTuple_Size(ptr %tuple)
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %packed], [%i.next, %look]
  %out = phi ptr [%words, %entry], [%out.next, %packed], [%out, %look]
  %any = icmp slt i64 %i, %count
  br i1 %any, label %look, label %done
look:
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %i)
  %i.next = add i64 %i, 1
  %absent = icmp eq ptr %object, @none
  br i1 %absent, label %next, label %$unknown
sort:
  %type.at = getelementptr i8, ptr %object, i64 $type
  %type = load ptr, ptr %type.at
  ; An array's address, and the value of a float or a NumPy scalar, all come straight after the header.
  %fields = getelementptr i8, ptr %object, i64 $header
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %array, label %scalar
array:
  %data = load i64, ptr %fields
  %rank.at = getelementptr i64, ptr %fields, i64 1
  %shape.at = getelementptr i64, ptr %fields, i64 2
  %strides.at = getelementptr i64, ptr %fields, i64 3
  %rank.short = load i32, ptr %rank.at
  %shape = load ptr, ptr %shape.at
  %strides = load ptr, ptr %strides.at
  %rank = zext i32 %rank.short to i64
  %bytes = shl i64 %rank, 3
  %shape.out = getelementptr i64, ptr %out, i64 1
  %strides.out = getelementptr i64, ptr %shape.out, i64 %rank
  call void @llvm.memcpy.p0.p0.i64(ptr %shape.out, ptr %shape, i64 %bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %strides.out, ptr %strides, i64 %bytes, i1 false)
  %layout = shl i64 %rank, 1
  br label %packed
scalar:
  %flags = call i64 @PyType_GetFlags(ptr %type)
  %long = and i64 %flags, 16777216  ; Py_TPFLAGS_LONG_SUBCLASS
  %is.integer = icmp ne i64 %long, 0
  br i1 %is.integer, label %integer, label %other
integer:
  %number = call i64 @PyLong_AsLongLong(ptr %object)
  br label %packed
other:
  %bits = load i64, ptr %fields
  br label %packed
packed:
  %word = phi i64 [%data, %array], [%number, %integer], [%bits, %other]
  %extra = phi i64 [%layout, %array], [0, %integer], [0, %other]
  store i64 %word, ptr %out
  %used = add i64 %extra, 1
  %out.next = getelementptr i64, ptr %out, i64 %used
  br label %next
done:
  ret ptr %out
}

define internal ptr @type_of(ptr %object) nounwind alwaysinline {
  %at = getelementptr i8, ptr %object, i64 $type
  %type = load ptr, ptr %at
  ret ptr %type
}

; describe(values) returns bytes that stand for their types: of an array, its dtype, rank and flags.
; More than 62 values give no bytes, which keeps the stack small and lets one word have a bit for each.
define ptr @describe(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %overflow = alloca i32
  %words = alloca [2 x i64], i64 62
  %tuple = load ptr, ptr %arguments
  %all.count = call i64 @PyTuple_Size(ptr %tuple)
  %few = icmp ule i64 %all.count, 62
  %count = select i1 %few, i64 %all.count, i64 0
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %noted]
  %any = icmp ult i64 %i, %count
  br i1 %any, label %sort, label %done
sort:
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %i)
  store i32 0, ptr %overflow
  %type = call ptr @type_of(ptr %object)
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %array, label %scalar
scalar:
  %is.integer = icmp eq ptr %type, @int
  br i1 %is.integer, label %integer, label %other
integer:
  call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  br label %other
other:
  ; The top bit tells a type's address from an array's word.
  %address = ptrtoint ptr %type to i64
  %sign = load i32, ptr %overflow
  %sign.wide = zext i32 %sign to i64
  %detail = or i64 %sign.wide, -9223372036854775808
  br label %noted
array:
  %fields = getelementptr i8, ptr %object, i64 $header
  %all = load %Array, ptr %fields
  %dtype = extractvalue %Array %all, 5
  %code.at = getelementptr i8, ptr %dtype, i64 $header
  %code.in = getelementptr %DType, ptr %code.at, i32 0, i32 1
  %code = load i64, ptr %code.in
  %rank.short = extractvalue %Array %all, 1
  %flags.short = extractvalue %Array %all, 6
  %rank = zext i32 %rank.short to i64
  %flags = zext i32 %flags.short to i64
  %rank.high = shl i64 %rank, 32
  %layout = or i64 %rank.high, %flags
  br label %noted
noted:
  %first = phi i64 [%address, %other], [%code, %array]
  %second = phi i64 [%detail, %other], [%layout, %array]
  %first.at = getelementptr [2 x i64], ptr %words, i64 %i, i64 0
  %second.at = getelementptr [2 x i64], ptr %words, i64 %i, i64 1
  store i64 %first, ptr %first.at
  store i64 %second, ptr %second.at
  %i.next = add i64 %i, 1
  br label %next
done:
  %length = shl i64 %count, 4
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %length)
  ret ptr %bytes
}

; Writes the axes of a size to %out, and returns their number and product. Anything but one to three Python integers,
; each positive and with a product below 2**62, has a product of 0.
define internal {i64, i64} @axes(ptr %size, ptr %out) nounwind {
entry:
  %overflow = alloca i32
  %type = call ptr @type_of(ptr %size)
  %several = icmp eq ptr %type, @tuple
  br i1 %several, label %measure, label %start
measure:
  %length = call i64 @PyTuple_Size(ptr %size)
  %less = sub i64 %length, 1
  %fits = icmp ult i64 %less, 3
  br i1 %fits, label %start, label %refuse
start:
  %rank = phi i64 [1, %entry], [%length, %measure]
  br label %next
next:
  %k = phi i64 [0, %start], [%k.next, %noted]
  %total = phi i64 [1, %start], [%product, %noted]
  br i1 %several, label %pick, label %look
pick:
  %item = call ptr @PyTuple_GetItem(ptr %size, i64 %k)
  br label %look
look:
  %axis = phi ptr [%size, %next], [%item, %pick]
  %axis.type = call ptr @type_of(ptr %axis)
  %is.integer = icmp eq ptr %axis.type, @int
  br i1 %is.integer, label %read, label %refuse
read:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %axis, ptr %overflow)
  %pair = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %total, i64 %value)
  %product = extractvalue {i64, i1} %pair, 0
  %wrapped = extractvalue {i64, i1} %pair, 1
  %below = sub i64 %product, 1
  %outside = icmp uge i64 %below, 4611686018427387903
  %bad = or i1 %wrapped, %outside
  br i1 %bad, label %refuse, label %noted
noted:
  %at = getelementptr i64, ptr %out, i64 %k
  store i64 %value, ptr %at
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %rank
  br i1 %more, label %next, label %done
done:
  %half = insertvalue {i64, i64} poison, i64 %rank, 0
  %both = insertvalue {i64, i64} %half, i64 %product, 1
  ret {i64, i64} %both
refuse:
  ret {i64, i64} zeroinitializer
}

; Writes one byte for each of %count numbers, which is the same for all that have as many bits. Returns where they end.
define internal ptr @classes(ptr %numbers, i64 %count, ptr %out) nounwind {
entry:
  br label %next
next:
  %k = phi i64 [0, %entry], [%k.next, %one]
  %to = getelementptr i8, ptr %out, i64 %k
  %any = icmp ult i64 %k, %count
  br i1 %any, label %one, label %done
one:
  %at = getelementptr i64, ptr %numbers, i64 %k
  %number = load i64, ptr %at
  %zeros = call i64 @llvm.ctlz.i64(i64 %number, i1 false)
  %class = trunc i64 %zeros to i8
  store i8 %class, ptr %to
  %k.next = add i64 %k, 1
  br label %next
done:
  ret ptr %to
}

; classify(size, values, sizing, written, floor) returns bytes that are the same for launches that one plan serves.
; `sizing` and `written` have a bit for each value that is not None. The bytes hold the classes of the size and of the
; sizing values, unless the size is below `floor`. The last has these bits:
;   1 if an array that is written might share memory with another, or with itself;
;   4 if the size is not a plain and valid one, or there are too many values.
define ptr @classify(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %bytes = alloca i8, i64 3976  ; for the size, and NPY_MAXDIMS for each value
  %spans = alloca [2 x i64], i64 62
  %written.spans = alloca [2 x i64], i64 62
  %numbers = alloca i64, i64 3
  %overflow = alloca i32
  %size = load ptr, ptr %arguments
  %tuple.at = getelementptr ptr, ptr %arguments, i64 1
  %tuple = load ptr, ptr %tuple.at
  %sizing.given = call i64 @integer(ptr %arguments, i64 2)
  %written = call i64 @integer(ptr %arguments, i64 3)
  %floor = call i64 @integer(ptr %arguments, i64 4)
  %axes = call {i64, i64} @axes(ptr %size, ptr %numbers)
  %rank = extractvalue {i64, i64} %axes, 0
  %total = extractvalue {i64, i64} %axes, 1
  %count = call i64 @PyTuple_Size(ptr %tuple)
  %many = icmp ugt i64 %count, 62
  %invalid = icmp eq i64 %total, 0
  %refused = or i1 %many, %invalid
  br i1 %refused, label %done, label %start
start:
  %small = icmp ult i64 %total, %floor
  %sizing = select i1 %small, i64 0, i64 %sizing.given
  %told = select i1 %small, i64 0, i64 %rank
  %rank.byte = trunc i64 %rank to i8
  store i8 %rank.byte, ptr %bytes
  %second = getelementptr i8, ptr %bytes, i64 1
  %begin = call ptr @classes(ptr %numbers, i64 %told, ptr %second)
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %look], [%i.next, %noted]
  %k = phi i64 [0, %start], [%k, %look], [%k.next, %noted]
  %out = phi ptr [%begin, %start], [%out, %look], [%out.next, %noted]
  %flags = phi i8 [0, %start], [%flags, %look], [%flags.next, %noted]
  %any = icmp ult i64 %i, %count
  br i1 %any, label %look, label %done
look:
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %i)
  %i.next = add i64 %i, 1
  %absent = icmp eq ptr %object, @none
  br i1 %absent, label %next, label %sort
sort:
  %span = getelementptr [2 x i64], ptr %spans, i64 %k
  %written.span = getelementptr [2 x i64], ptr %written.spans, i64 %k
  store [2 x i64] zeroinitializer, ptr %span
  store [2 x i64] zeroinitializer, ptr %written.span
  %sizing.bits = lshr i64 %sizing, %k
  %sizes = trunc i64 %sizing.bits to i1
  %fields = getelementptr i8, ptr %object, i64 $header
  %type = call ptr @type_of(ptr %object)
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %array, label %scalar
scalar:
  br i1 %sizes, label %number, label %noted
number:
  %is.integer = icmp eq ptr %type, @int
  br i1 %is.integer, label %integer, label %counted
integer:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %value, ptr %numbers
  br label %counted
counted:
  %source = phi ptr [%fields, %number], [%numbers, %integer]
  %out.number = call ptr @classes(ptr %source, i64 1, ptr %out)
  br label %noted
array:
  %all = load %Array, ptr %fields
  %ndim.short = extractvalue %Array %all, 1
  %shape = extractvalue %Array %all, 2
  %ndim = zext i32 %ndim.short to i64
  %axes.told = select i1 %sizes, i64 %ndim, i64 0
  %out.array = call ptr @classes(ptr %shape, i64 %axes.told, ptr %out)
  %folded = call i1 @span(ptr %span, %Array %all)
  %written.bits = lshr i64 %written, %k
  %writes = trunc i64 %written.bits to i1
  br i1 %writes, label %writing, label %reading
reading:
  %changed = call i1 @meets(ptr %written.spans, ptr %written.span, ptr %span)
  %reading.flags = zext i1 %changed to i8
  br label %noted
writing:
  %mine = load [2 x i64], ptr %span
  store [2 x i64] %mine, ptr %written.span
  %meets = call i1 @meets(ptr %spans, ptr %span, ptr %span)
  %shares = or i1 %meets, %folded
  %writing.flags = zext i1 %shares to i8
  br label %noted
noted:
  %out.next = phi ptr [%out, %scalar], [%out.number, %counted], [%out.array, %reading], [%out.array, %writing]
  %found = phi i8 [0, %scalar], [0, %counted], [%reading.flags, %reading], [%writing.flags, %writing]
  %flags.next = or i8 %flags, %found
  %k.next = add i64 %k, 1
  br label %next
done:
  %end = phi ptr [%bytes, %entry], [%out, %next]
  %last = phi i8 [4, %entry], [%flags, %next]
  store i8 %last, ptr %end
  %from = ptrtoint ptr %bytes to i64
  %to = ptrtoint ptr %end to i64
  %whole = sub i64 %to, %from
  %length = add i64 %whole, 1
  %key = call ptr @PyBytes_FromStringAndSize(ptr %bytes, i64 %length)
  ret ptr %key
}

; Writes an array's lowest address and the one past its highest to %span. Returns whether it might overlap itself.
define internal i1 @span(ptr %span, %Array %array) nounwind {
entry:
  %data = extractvalue %Array %array, 0
  %rank = extractvalue %Array %array, 1
  %shape = extractvalue %Array %array, 2
  %strides = extractvalue %Array %array, 3
  %dtype = extractvalue %Array %array, 5
  %flags = extractvalue %Array %array, 6
  %dtype.fields = getelementptr i8, ptr %dtype, i64 $header
  %size.at = getelementptr %DType, ptr %dtype.fields, i32 0, i32 3
  %size = load i64, ptr %size.at
  %end = add i64 %data, %size
  br label %next
next:
  %left = phi i32 [%rank, %entry], [%k, %axis]
  %low = phi i64 [%data, %entry], [%lower, %axis]
  %high = phi i64 [%end, %entry], [%higher, %axis]
  %folded = phi i1 [false, %entry], [%folded.next, %axis]
  %any = icmp sgt i32 %left, 0
  br i1 %any, label %axis, label %done
axis:
  %k = sub i32 %left, 1
  %extent.at = getelementptr i64, ptr %shape, i32 %k
  %stride.at = getelementptr i64, ptr %strides, i32 %k
  %extent = load i64, ptr %extent.at
  %stride = load i64, ptr %stride.at
  %last = sub i64 %extent, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %step = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %so.far = sub i64 %high, %low
  %short = icmp slt i64 %step, %so.far
  %repeats = icmp sgt i64 %extent, 1
  %folds = and i1 %short, %repeats
  %folded.next = or i1 %folded, %folds
  br label %next
done:
  %high.at = getelementptr i64, ptr %span, i64 1
  store i64 %low, ptr %span
  store i64 %high, ptr %high.at
  %order = and i32 %flags, 3  ; contiguous, in C's order or in Fortran's
  %strided = icmp eq i32 %order, 0
  %might = and i1 %folded, %strided
  ret i1 %might
}

; Whether %span meets any of those from %spans up to %stop.
define internal i1 @meets(ptr %spans, ptr %stop, ptr %span) nounwind {
entry:
  %mine = load [2 x i64], ptr %span
  %low = extractvalue [2 x i64] %mine, 0
  %high = extractvalue [2 x i64] %mine, 1
  br label %next
next:
  %at = phi ptr [%spans, %entry], [%at.next, %compare]
  %last = icmp eq ptr %at, %stop
  br i1 %last, label %done, label %compare
compare:
  %theirs = load [2 x i64], ptr %at
  %start = extractvalue [2 x i64] %theirs, 0
  %end = extractvalue [2 x i64] %theirs, 1
  %before = icmp ult i64 %start, %high
  %after = icmp ult i64 %low, %end
  %both = and i1 %before, %after
  %at.next = getelementptr [2 x i64], ptr %at, i64 1
  br i1 %both, label %done, label %next
done:
  %found = phi i1 [false, %next], [true, %compare]
  ret i1 %found
}

; borrow(layout, dtype, owner, flags) returns a NumPy array in memory that `owner` keeps alive.
; `layout` is a tuple of integers: the address, the shape and the strides.
define ptr @borrow(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %layout = load ptr, ptr %arguments
  %flags.wide = call i64 @integer(ptr %arguments, i64 3)
  %flags = trunc i64 %flags.wide to i32
  %count = call i64 @PyTuple_Size(ptr %layout)
  %words = alloca i64, i64 %count
  call ptr @pack(ptr %layout, ptr %words)
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %make, label %raise
make:
  %rank = lshr i64 %count, 1
  %rank.short = trunc i64 %rank to i32
  %data = load ptr, ptr %words
  %shape = getelementptr i64, ptr %words, i64 1
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %array = call ptr @view(ptr %arguments, i32 %rank.short, ptr %shape, ptr %strides, ptr %data, i32 %flags)
  ret ptr %array
raise:
  ret ptr null
}

; exported(exporter, dtype, tensor, offset) returns a writable NumPy array in the tensor's memory. It returns None if
; that is not the host's, or if there is none, in which case the address is just the `offset` in elements.
; `exporter` is the address of the function `dltensor_from_py_object_no_sync` of the tensor's library.
define ptr @exported(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %out = alloca %DLTensor
  %strides = alloca i64, i64 64
  %address = call i64 @integer(ptr %arguments, i64 0)
  %exporter = inttoptr i64 %address to ptr
  %tensor.at = getelementptr ptr, ptr %arguments, i64 2
  %tensor = load ptr, ptr %tensor.at
  %offset = call i64 @integer(ptr %arguments, i64 3)
  %status = call i32 %exporter(ptr %tensor, ptr %out)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %forget, label %judge
forget:
  call void @PyErr_Clear()
  br label %refuse
judge:
  %all = load %DLTensor, ptr %out
  %base = extractvalue %DLTensor %all, 0
  %device = extractvalue %DLTensor %all, 1
  %rank = extractvalue %DLTensor %all, 3
  %type = extractvalue %DLTensor %all, 4
  %shape = extractvalue %DLTensor %all, 5
  %steps = extractvalue %DLTensor %all, 6
  %skipped = extractvalue %DLTensor %all, 7
  %data = add i64 %base, %skipped
  %type.bytes = lshr i32 %type, 11  ; the second byte has the bits of an element
  %size.short = and i32 %type.bytes, 31
  %size = zext i32 %size.short to i64
  %nowhere = mul i64 %offset, %size
  %has.memory = icmp ugt i64 %data, %nowhere
  %on.host = icmp eq i32 %device, 1
  %fits = icmp ule i32 %rank, 64
  %readable = and i1 %on.host, %has.memory
  %usable = and i1 %readable, %fits
  br i1 %usable, label %next, label %refuse
next:
  %k = phi i32 [0, %judge], [%k.next, %axis]
  %any = icmp ult i32 %k, %rank
  br i1 %any, label %axis, label %make
axis:
  %step.at = getelementptr i64, ptr %steps, i32 %k
  %stride.at = getelementptr i64, ptr %strides, i32 %k
  %step = load i64, ptr %step.at
  %stride = mul i64 %step, %size
  store i64 %stride, ptr %stride.at
  %k.next = add i32 %k, 1
  br label %next
make:
  %first = inttoptr i64 %data to ptr
  %array = call ptr @view(ptr %arguments, i32 %rank, ptr %shape, ptr %strides, ptr %first, i32 1024)
  ret ptr %array
refuse:
  call void @Py_IncRef(ptr @none)
  ret ptr @none
}

; Makes a NumPy array whose dtype and owner are the second and third of the %arguments.
define internal ptr @view(ptr %arguments, i32 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags) nounwind {
entry:
  %dtype.at = getelementptr ptr, ptr %arguments, i64 1
  %owner.at = getelementptr ptr, ptr %arguments, i64 2
  %dtype = load ptr, ptr %dtype.at
  %owner = load ptr, ptr %owner.at
  call void @Py_IncRef(ptr %dtype)  ; both of NumPy's functions take a reference over
  %array = call ptr @new_array(ptr @ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags, ptr null)
  %made = icmp ne ptr %array, null
  br i1 %made, label %attach, label %done
attach:
  call void @Py_IncRef(ptr %owner)
  call i32 @set_base(ptr %array, ptr %owner)
  br label %done
done:
  ret ptr %array
}
