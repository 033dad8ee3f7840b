/* The least that a test's firmware needs under QEMU: a stack, the FPU, a way to print and a way to stop. */
#include <stdint.h>

int main(void);
extern char stack_top[];

#ifdef __arm__
static void semihost(int call, const void *argument) {
  register int r0 __asm__("r0") = call;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) { semihost(4, text); }

static void stop(void) {
  for (;;) semihost(0x18, (const void *)0x20026);
}

static void fault(void) {
  print("fault\n");
  stop();
}

void start(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;
  __asm__ volatile("dsb; isb");
#endif
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t *)0xE000ED14 |= 8; /* the board has a Cortex-M3, which must fault as an M0+ would */
#endif
  main();
  stop();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, start, fault, fault};

#else
void print(const char *text) {
  while (*text) *(volatile char *)0x10000000 = *text++;
}

void run(void) {
  main();
  *(volatile uint32_t *)0x100000 = 0x5555;
}

__attribute__((section(".vectors"), naked)) void start(void) { __asm__("la sp, stack_top; j run"); }
#endif
