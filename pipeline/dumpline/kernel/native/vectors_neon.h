/* The operations of vectors.h in NEON. They use nothing newer than ARMv8.0, so every 64-bit Arm processor has them. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TARGET
#include "vectors.h"

INLINE Shorts lesser_short(Shorts a, Shorts b) { return (Shorts)vminq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE Shorts greater_short(Shorts a, Shorts b) { return (Shorts)vmaxq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE Floats lesser_narrow(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats greater_narrow(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Doubles lesser_wide(Doubles a, Doubles b) { return vminq_f64(a, b); }
INLINE Doubles greater_wide(Doubles a, Doubles b) { return vmaxq_f64(a, b); }

INLINE Floats magnitudes(Floats x) { return vabsq_f32(x); }
INLINE Floats add_square_narrow(Floats sum, Floats x) { return vfmaq_f32(sum, x, x); }
INLINE Doubles add_product(Doubles sum, Doubles a, Doubles b) { return vfmaq_f64(sum, a, b); }

INLINE Doubles load_doubles_narrow(const any_f32 *values) {
    float32x2_t pair;
    memcpy(&pair, values, sizeof pair);
    return vcvt_f64_f32(pair);
}

INLINE void load_float16(const any_u16 *bits, Floats values[2]) {
    float16x8_t x = (float16x8_t)load_words(bits);
    values[0] = vcvt_f32_f16(vget_low_f16(x));
    values[1] = vcvt_high_f32_f16(x);
}

INLINE void load_finite_float16(const any_u16 *bits, Floats values[2]) { load_float16(bits, values); }

INLINE void load_bfloat16(const any_u16 *bits, Floats values[2]) {
    uint16x8_t x = (uint16x8_t)load_words(bits), zeros = vdupq_n_u16(0);
    values[0] = (Floats)vzip1q_u16(zeros, x);
    values[1] = (Floats)vzip2q_u16(zeros, x);
}

INLINE Shorts squeeze_ints(Ints a, Ints b) { return (Shorts)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b); }

INLINE Bytes squeeze_shorts(Shorts a, Shorts b) {
    return (Bytes)vqmovn_high_s16(vqmovn_s16((int16x8_t)a), (int16x8_t)b);
}

INLINE Shorts ordered(Shorts bits) {
    return greater_short(bits, (Shorts){0}) - (Shorts)vqsubq_u16((uint16x8_t)bits, vdupq_n_u16(0x8000));
}

INLINE Words low_product(Words a, Words b) {
    return (Words)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
}

INLINE Words add_product_of_halves(Words sum, Words x) {
    return (Words)vmlal_u32((uint64x2_t)sum, vmovn_u64((uint64x2_t)x), vshrn_n_u64((uint64x2_t)x, 32));
}
