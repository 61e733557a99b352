/* Asks the processor what it can run. Off x86, every answer is zero. */
#ifndef ESTIMIX_CPU_H
#define ESTIMIX_CPU_H

#if defined(_MSC_VER) && (defined(_M_IX86) || (defined(_M_X64) && !defined(_M_ARM64EC)))
#include <immintrin.h>
#include <intrin.h>

static inline void ex_cpuid(unsigned leaf, unsigned registers[4]) { __cpuidex((int*)registers, (int)leaf, 0); }
static inline unsigned ex_saved_state(void) { return (unsigned)_xgetbv(0); }

#elif defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

static inline void ex_cpuid(unsigned leaf, unsigned registers[4]) {
    __cpuid_count(leaf, 0, registers[0], registers[1], registers[2], registers[3]);
}

/* XCR0: the registers that the system saves on a switch of threads. The intrinsic would need -mxsave. */
static inline unsigned ex_saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

#else
static inline void ex_cpuid(unsigned leaf, unsigned registers[4]) {
    (void)leaf;
    registers[0] = registers[1] = registers[2] = registers[3] = 0;
}
static inline unsigned ex_saved_state(void) { return 0; }
#endif

#endif
