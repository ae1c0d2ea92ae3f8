; Reads a launch's arguments straight from CPython's and NumPy's objects. In Python that would be most of a small launch.
; Names that start with a dollar are offsets, filled in by native.py.

; After the object header, as in NumPy's ndarraytypes.h: data, ndim, shape, strides, base, dtype, flags.
%Array = type { i64, i32, ptr, ptr, ptr, ptr, i32 }
; Likewise for a dtype: the scalar type; kind, byte order and type number in one word; flags; the element size.
%DType = type { ptr, i64, i64, i64 }

declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyType_GetFlags(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
@ndarray = external global i8
@int = external global i8
@none = external global i8

; Writes the argument words for a tuple of NumPy arrays, Python integers and other scalars. None takes no word.
define internal void @pack(ptr %tuple, ptr %words) nounwind {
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
  br i1 %absent, label %next, label %sort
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
  ret void
}

; describe(values) returns bytes that stand for their types: of an array, its dtype, rank and flags.
define ptr @describe(ptr %self, ptr %arguments, i64 %given) nounwind {
  %bytes = call ptr @summarize(ptr %arguments, i1 false)
  ret ptr %bytes
}

; measure(values) has the arrays' shapes too, and its last byte is zero only if no two of them can share memory.
define ptr @measure(ptr %self, ptr %arguments, i64 %given) nounwind {
  %bytes = call ptr @summarize(ptr %arguments, i1 true)
  ret ptr %bytes
}

; More than 64 values give no bytes, which keeps the stack small.
define internal ptr @summarize(ptr %arguments, i1 %measured) nounwind "probe-stack"="inline-asm" {
entry:
  %overflow = alloca i32
  %spans = alloca [2 x i64], i64 64
  %tuple = load ptr, ptr %arguments
  %count = call i64 @PyTuple_Size(ptr %tuple)
  %few = icmp ule i64 %count, 64
  br i1 %few, label %start, label %refuse
refuse:
  %nothing = call ptr @PyBytes_FromStringAndSize(ptr %spans, i64 0)
  ret ptr %nothing
start:
  %most = mul i64 %count, 66  ; two words, and NPY_MAXDIMS
  %room = add i64 %most, 1
  %words = alloca i64, i64 %room
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %noted]
  %out = phi ptr [%words, %start], [%out.next, %noted]
  %shared = phi i1 [false, %start], [%shared.next, %noted]
  %any = icmp ult i64 %i, %count
  br i1 %any, label %sort, label %done
sort:
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %i)
  %span = getelementptr [2 x i64], ptr %spans, i64 %i
  store [2 x i64] zeroinitializer, ptr %span
  store i32 0, ptr %overflow
  %type.at = getelementptr i8, ptr %object, i64 $type
  %type = load ptr, ptr %type.at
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
  br i1 %measured, label %sized, label %noted
sized:
  %shape.out = getelementptr i64, ptr %out, i64 2
  %size.at = getelementptr %DType, ptr %code.at, i32 0, i32 3
  %size = load i64, ptr %size.at
  call void @span(ptr %span, %Array %all, i64 %size, ptr %shape.out)
  %meets = call i1 @meets(ptr %spans, ptr %span)
  %either = or i1 %shared, %meets
  br label %noted
noted:
  %first = phi i64 [%address, %other], [%code, %array], [%code, %sized]
  %second = phi i64 [%detail, %other], [%layout, %array], [%layout, %sized]
  %axes = phi i64 [0, %other], [0, %array], [%rank, %sized]
  %shared.next = phi i1 [%shared, %other], [%shared, %array], [%either, %sized]
  store i64 %first, ptr %out
  %second.at = getelementptr i64, ptr %out, i64 1
  store i64 %second, ptr %second.at
  %used = add i64 %axes, 2
  %out.next = getelementptr i64, ptr %out, i64 %used
  %i.next = add i64 %i, 1
  br label %next
done:
  %byte = zext i1 %shared to i8
  store i8 %byte, ptr %out
  %from = ptrtoint ptr %words to i64
  %to = ptrtoint ptr %out to i64
  %whole = sub i64 %to, %from
  %length = add i64 %whole, 1
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %length)
  ret ptr %bytes
}

; Writes an array's lowest address and the one past its highest to %span, and copies its shape to %out.
define internal void @span(ptr %span, %Array %array, i64 %size, ptr %out) nounwind {
entry:
  %data = extractvalue %Array %array, 0
  %rank = extractvalue %Array %array, 1
  %shape = extractvalue %Array %array, 2
  %strides = extractvalue %Array %array, 3
  %end = add i64 %data, %size
  br label %next
next:
  %k = phi i32 [0, %entry], [%k.next, %axis]
  %low = phi i64 [%data, %entry], [%lower, %axis]
  %high = phi i64 [%end, %entry], [%higher, %axis]
  %any = icmp slt i32 %k, %rank
  br i1 %any, label %axis, label %done
axis:
  %extent.at = getelementptr i64, ptr %shape, i32 %k
  %stride.at = getelementptr i64, ptr %strides, i32 %k
  %copy.at = getelementptr i64, ptr %out, i32 %k
  %extent = load i64, ptr %extent.at
  %stride = load i64, ptr %stride.at
  store i64 %extent, ptr %copy.at
  %last = sub i64 %extent, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %k.next = add i32 %k, 1
  br label %next
done:
  %high.at = getelementptr i64, ptr %span, i64 1
  store i64 %low, ptr %span
  store i64 %high, ptr %high.at
  ret void
}

; Whether %span meets any of those that come before it.
define internal i1 @meets(ptr %spans, ptr %span) nounwind {
entry:
  %mine = load [2 x i64], ptr %span
  %low = extractvalue [2 x i64] %mine, 0
  %high = extractvalue [2 x i64] %mine, 1
  br label %next
next:
  %at = phi ptr [%spans, %entry], [%at.next, %compare]
  %last = icmp eq ptr %at, %span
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
