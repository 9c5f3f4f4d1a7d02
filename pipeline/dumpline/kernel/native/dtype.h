/* The element types, and the form in which the loops see each one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The C kernel needs a little-endian machine. Dumpline uses its NumPy kernel instead."
#endif

/* Callers' buffers may start at any address, so elements are read through these types. */
#define LOOSE __attribute__((aligned(1), may_alias))
typedef int16_t LOOSE any_i16;
typedef int32_t LOOSE any_i32;
typedef int64_t LOOSE any_i64;
typedef uint16_t LOOSE any_u16;
typedef uint32_t LOOSE any_u32;
typedef uint64_t LOOSE any_u64;
typedef float LOOSE any_f32;
typedef double LOOSE any_f64;

typedef enum {
    FLOAT32,
    FLOAT16,
    BFLOAT16,
    FLOAT64,
    FLOAT8_E4M3FN,
    FLOAT8_E5M2,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    BOOL8,
    COMPLEX64,
    COMPLEX128,
} DtypeId;

typedef struct {
    const char *name;
    DtypeId id;
    size_t itemsize;
    bool wide; /* Decoded to double, because float can't hold every value. */
    bool integer;
} Dtype;

enum { LARGEST_ITEMSIZE = 16 };

/* NULL for an unknown name. */
const Dtype *dtype_named(const char *name);
