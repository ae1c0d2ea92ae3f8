"""The part of Khronos's SPIR-V grammar that we use."""

OPCODES = {
    "Source": 3, "Name": 5, "Extension": 10, "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15,
    "ExecutionMode": 16, "Capability": 17,
    "TypeVoid": 19, "TypeBool": 20, "TypeInt": 21, "TypeFloat": 22, "TypeVector": 23,
    "TypeArray": 28, "TypePointer": 32, "TypeFunction": 33, "ConstantTrue": 41, "ConstantFalse": 42, "Constant": 43,
    "ConstantNull": 46, "Function": 54, "FunctionParameter": 55, "FunctionEnd": 56, "Variable": 59, "Load": 61,
    "Store": 62, "PtrAccessChain": 67, "Decorate": 71, "CompositeExtract": 81,
    "ConvertFToU": 109, "ConvertFToS": 110, "ConvertSToF": 111, "ConvertUToF": 112, "UConvert": 113, "SConvert": 114,
    "FConvert": 115, "ConvertPtrToU": 117, "Bitcast": 124, "SNegate": 126, "FNegate": 127, "IAdd": 128, "FAdd": 129,
    "ISub": 130, "FSub": 131, "IMul": 132, "FMul": 133, "UDiv": 134, "SDiv": 135, "FDiv": 136, "UMod": 137, "SRem": 138,
    "LogicalEqual": 164, "LogicalNotEqual": 165, "LogicalOr": 166, "LogicalAnd": 167, "Select": 169,
    "IEqual": 170, "INotEqual": 171, "ULessThan": 176, "SLessThan": 177, "ULessThanEqual": 178, "SLessThanEqual": 179,
    "FOrdEqual": 180, "FUnordNotEqual": 183, "FOrdLessThan": 184, "FOrdLessThanEqual": 188,
    "ShiftRightLogical": 194, "ShiftRightArithmetic": 195, "ShiftLeftLogical": 196, "BitwiseOr": 197,
    "BitwiseXor": 198, "BitwiseAnd": 199, "Not": 200, "ControlBarrier": 224, "MemoryBarrier": 225,
    "AtomicLoad": 227, "AtomicStore": 228, "AtomicExchange": 229, "AtomicCompareExchange": 230, "AtomicIAdd": 234,
    "AtomicSMin": 236, "AtomicUMin": 237, "AtomicSMax": 238, "AtomicUMax": 239, "AtomicAnd": 240, "AtomicOr": 241,
    "AtomicXor": 242, "Label": 248, "Branch": 249, "BranchConditional": 250, "Return": 253,
    "GroupNonUniformBallot": 339, "GroupNonUniformShuffle": 345,
    "AtomicFMinEXT": 5614, "AtomicFMaxEXT": 5615, "AtomicFAddEXT": 6035,
}  # fmt: skip

ENUMS = {
    "AddressingModel": {"Physical64": 2},
    "MemoryModel": {"OpenCL": 2},
    "ExecutionModel": {"Kernel": 6},
    "ExecutionMode": {"LocalSize": 17, "ContractionOff": 31, "SubgroupSize": 35},
    "SourceLanguage": {"OpenCL_CPP": 4},
    "FunctionControl": {"None": 0},
    "StorageClass": {"Input": 1, "Workgroup": 4, "CrossWorkgroup": 5, "Function": 7},
    "Decoration": {"BuiltIn": 11, "Constant": 22, "LinkageAttributes": 41, "Alignment": 44},
    "LinkageType": {"Import": 1},
    "BuiltIn": {"WorkgroupId": 26, "LocalInvocationId": 27},
    "Scope": {"CrossDevice": 0, "Device": 1, "Workgroup": 2, "Subgroup": 3, "Invocation": 4},
    "MemorySemantics": {
        "Relaxed": 0, "Acquire": 2, "Release": 4, "AcquireRelease": 8, "SequentiallyConsistent": 0x10,
        "WorkgroupMemory": 0x100, "CrossWorkgroupMemory": 0x200,
    },
    "Capability": {
        "Addresses": 4, "Linkage": 5, "Kernel": 6, "Float16": 9, "Float64": 10, "Int64": 11, "Int64Atomics": 12,
        "Int16": 22, "Int8": 39, "SubgroupDispatch": 58, "GroupNonUniform": 61, "GroupNonUniformBallot": 64,
        "GroupNonUniformShuffle": 65, "AtomicFloat32MinMaxEXT": 5612, "AtomicFloat64MinMaxEXT": 5613,
        "AtomicFloat32AddEXT": 6033, "AtomicFloat64AddEXT": 6034, "AtomicFloat16AddEXT": 6095,
    },
}  # fmt: skip

# The extended instruction set OpenCL.std.
LIBRARY = {
    "acos": 0, "acosh": 1, "asin": 3, "asinh": 4, "atan": 6, "atan2": 7, "atanh": 8, "cbrt": 11, "ceil": 12,
    "copysign": 13, "cos": 14, "cosh": 15, "erfc": 17, "erf": 18, "exp": 19, "exp2": 20, "expm1": 22, "fabs": 23,
    "floor": 25, "fma": 26, "fmod": 29, "hypot": 32, "lgamma": 35, "log": 37, "log2": 38, "log10": 39, "log1p": 40,
    "pow": 48, "rint": 53, "sin": 57, "sinh": 59, "sqrt": 61, "tan": 62, "tanh": 63, "tgamma": 65, "trunc": 66,
    "s_abs": 141, "clz": 151, "ctz": 152, "popcount": 166,
}  # fmt: skip
