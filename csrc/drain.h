/* A thread that empties perf rings into queues, without the GIL. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ppb_drain;

/* Valid until the next ppb_drain_take. */
struct ppb_batch {
	char *data;
	size_t size;
};

/* The account of one queue. */
struct ppb_drain_counts {
	uint64_t queued; /* records that entered it */
	uint64_t dropped; /* records that it had no room for */
	uint64_t throttled; /* times that its rings said that an event was throttled */
	uint64_t discarded; /* samples that its rings said a driver threw away */
};

/* Starts the thread. Queue 0 is for side-band records, and each other for one event's samples. NULL on failure. */
struct ppb_drain *ppb_drain_open(int queue_count);
void ppb_drain_close(struct ppb_drain *drain);

/* Readable while samples are queued or it is paused, and for good once ended. */
int ppb_drain_ready_fd(struct ppb_drain *drain);
/* Readable for good once ended. */
int ppb_drain_ended_fd(struct ppb_drain *drain);
/* An eventfd that the thread adds to whenever it wakes and finds that *word is not 0. NULL stops that. */
int ppb_drain_bell_fd(struct ppb_drain *drain);
void ppb_drain_ring_for(struct ppb_drain *drain, const uint64_t *word);

/* Maps a ring that feeds a queue. A side-band ring's samples are nobody's, and are discarded. 0, or -errno. */
int ppb_drain_add_ring(struct ppb_drain *drain, int fd, size_t size, int queue);
void ppb_drain_remove_rings(struct ppb_drain *drain);

/* Keeps only the side-band records of the processes in this table (see members.h), until the rings are removed. */
void ppb_drain_describe_only(struct ppb_drain *drain, const uint8_t *members);

/* Ends when the descriptor reports `events` or hangs up. 0, or -errno. */
int ppb_drain_end_on(struct ppb_drain *drain, int fd, uint32_t events);
/* Makes it wait for that many of those descriptors, and not just one. Call this before adding them. */
void ppb_drain_await(struct ppb_drain *drain, int count);
/* Ends when *count, which must outlive the drain, reaches the limit. */
void ppb_drain_end_at(struct ppb_drain *drain, const uint64_t *count, uint64_t limit);
void ppb_drain_end(struct ppb_drain *drain);
void ppb_drain_set_paused(struct ppb_drain *drain, int paused);

/* Empties the rings now, fills in each queue's counts unless that is NULL, and says whether the drain has ended. */
int ppb_drain_flush(struct ppb_drain *drain, struct ppb_drain_counts *counts);

enum ppb_take {
	PPB_TAKE_SIDEBAND,
	PPB_TAKE_FOR_LATER, /* the samples too, but the ready descriptor says that they still wait */
	PPB_TAKE_ALL /* the samples too, and from then on at most `bound` bytes of them wait */
};

/* Empties the rings and hands over a batch for each queue that is taken. */
void ppb_drain_take(struct ppb_drain *drain, enum ppb_take what, size_t bound, struct ppb_batch *batches);

/* Gives the calling thread a name of up to 15 bytes. */
void ppb_name_thread(const char *name);

/* Returns once every perf event handler that was running, on any CPU, has finished. 0, or -errno. */
int ppb_await_handlers(void);
