/* SPDX-License-Identifier: MIT */
/* What the objects that hold routines for generated filters have in common. */
#pragma once

/* `used` keeps clang from changing the signature of a function that it sees no call to. */
#define ROUTINE static __noinline __attribute__((used)) long

/* For listing routines, by name and by calls to them. */
#define NAME(routine) #routine " "
#define CALL(routine) "call " #routine ";"

#define MAP(name, kind, key_type, value_type, entries) \
	struct {                                       \
		__uint(type, BPF_MAP_TYPE_##kind);     \
		__uint(max_entries, entries);          \
		__uint(key_size, sizeof(key_type));    \
		__uint(value_size, sizeof(value_type)); \
	} name SEC(".maps")

/* The markers in a call chain. */
#define CONTEXT_KERNEL ((__u64)-128)
#define CONTEXT_USER ((__u64)-512)
#define FIRST_CONTEXT ((__u64)-4095)

/* Stops clang from testing a bound on one register and then using another, which the verifier cannot follow. */
static __always_inline __u64 at_most(__u64 value, __u64 most)
{
	asm volatile("" : "+r"(value));
	if (value > most)
		value = most;
	asm volatile("" : "+r"(value));
	return value;
}
