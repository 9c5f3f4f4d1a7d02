#include "dtype.h"

#include <string.h>

static const Dtype DTYPES[] = {
    {"float32", FLOAT32, 4, .wide = false},
    {"float16", FLOAT16, 2, .wide = false},
    {"bfloat16", BFLOAT16, 2, .wide = false},
    {"float64", FLOAT64, 8, .wide = true},
    {"float8_e4m3fn", FLOAT8_E4M3FN, 1, .wide = false},
    {"float8_e5m2", FLOAT8_E5M2, 1, .wide = false},
    {"int8", INT8, 1, .wide = false, .integer = true},
    {"int16", INT16, 2, .wide = false, .integer = true},
    {"int32", INT32, 4, .wide = true, .integer = true},
    {"int64", INT64, 8, .wide = true, .integer = true},
    {"uint8", UINT8, 1, .wide = false, .integer = true},
    {"uint16", UINT16, 2, .wide = false, .integer = true},
    {"uint32", UINT32, 4, .wide = true, .integer = true},
    {"uint64", UINT64, 8, .wide = true, .integer = true},
    {"bool", BOOL8, 1, .wide = false, .integer = true},
    {"complex64", COMPLEX64, 8, .wide = true},
    {"complex128", COMPLEX128, 16, .wide = true},
};

const Dtype *dtype_named(const char *name) {
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
        if (strcmp(DTYPES[i].name, name) == 0) return &DTYPES[i];
    }
    return NULL;
}
