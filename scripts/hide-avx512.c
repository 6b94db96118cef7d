// Makes a program believe that the CPU has AVX2 and nothing newer, as most laptops do:
//
//     cc -O2 -shared -fPIC scripts/hide-avx512.c -o hide-avx512.so
//     LD_PRELOAD=./hide-avx512.so layad serve
//
// `--cpu-isa avx2` holds layad's own code to AVX2, but the matrix library asks the CPU for itself.
// This traps the CPUID instruction (Linux, on CPUs with `cpuid_fault`), so it reaches both.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned short CPUID_OPCODE = 0xa20f;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
        d &= ~(bit_AVX512VP2INTERSECT | bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
    } else if (leaf == 7 && part == 1) {
        a &= ~(bit_AVXVNNI | bit_AVX512BF16);
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += sizeof CPUID_OPCODE;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
        perror("cannot trap CPUID");
        exit(1);
    }
}
