/* SPDX-License-Identifier: MIT */
/*
 * Readers of a perf sample, for SEC("perf_event") programs. One object built with them runs on Linux 6.1 and
 * later, on x86-64 and arm64. Names that begin "ppb__" or "PPB__" are private.
 *
 * A reader returns false, and leaves *out meaningless, when the sample lacks the value.
 */
#pragma once

#ifndef __VMLINUX_H__
#include <stdbool.h>
#include <linux/types.h>
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#endif
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#include "kernel_types.h"
#include "pyperfbpf/context.h"
#include "pyperfbpf/task.h"
#include "pyperfbpf/data_src.h"
#include "pyperfbpf/ibs.h"
#include "pyperfbpf/sample.h"
#include "pyperfbpf/verdict.h"
#include "pyperfbpf/gate.h"
