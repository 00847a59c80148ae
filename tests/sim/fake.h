/*
 * The simulator stands in for libc and libevent beneath the real proxy. The linker sends each call
 * of a function that build.am lists to __wrap_NAME, and leaves the original as __real_NAME.
 */
#pragma once

/* Declares both with the type of the original. */
#define FAKE(name) extern __typeof__(name) __wrap_##name, __real_##name
