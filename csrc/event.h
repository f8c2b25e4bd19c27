#pragma once

/* perf_event_open(2), which glibc does not wrap. Returns -1 and sets errno on failure. */
int ppb_event_open(void *attr, int pid, int cpu, int group, unsigned long flags);
