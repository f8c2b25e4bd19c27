#define _GNU_SOURCE
#include "drain.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "members.h"

/* Rings wake us at a watermark, since a wake-up for each sample slows the target down. This finds the rest. */
#define TICK_MS 25
#define FIRST_CAPACITY (256 << 10)
#define LONGEST_COPY (64 << 10) /* more than any record, and less than one growth of a buffer */
#define SIDEBAND_BOUND (256 << 20)

enum source { SOURCE_RING, SOURCE_END, SOURCE_QUIT };

struct ring {
	struct perf_event_mmap_page *page;
	size_t mapped;
	int fd;
	struct queue *queue;
	bool takes_samples; /* and nothing else; or else everything but samples */
};

/* Mapped, not malloc'ed, so that it grows without a copy and is not inherited by a fork. */
struct buffer {
	char *data;
	size_t size, capacity;
};

/* One half fills while the reader decodes the other. */
struct queue {
	struct buffer filling, taken;
	size_t bound;
	struct ppb_drain_counts counts;
};

struct ppb_drain {
	pthread_t thread;
	sem_t started;
	int epoll, ready, ended, quit, bell;

	pthread_mutex_t lock; /* of all that follows */
	const uint8_t *members;
	struct ring *rings;
	size_t ring_count;
	const uint64_t *count, *bell_word;
	uint64_t limit;
	bool paused, has_ended, is_ready, taken_for_later;
	int awaited; /* descriptors that have yet to report their end */
	int queue_count;
	struct queue queues[]; /* The first is for side-band records. */
};

static void release(struct buffer *buffer)
{
	if (buffer->data)
		munmap(buffer->data, buffer->capacity);
	*buffer = (struct buffer){ 0 };
}

static bool grow(struct buffer *buffer)
{
	size_t capacity = buffer->data ? 2 * buffer->capacity : FIRST_CAPACITY;
	char *data = buffer->data ? mremap(buffer->data, buffer->capacity, capacity, MREMAP_MAYMOVE) :
				    mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (data == MAP_FAILED)
		return false;
	madvise(data, capacity, MADV_HUGEPAGE);
	madvise(data, capacity, MADV_DONTFORK);
	buffer->data = data;
	buffer->capacity = capacity;
	return true;
}

/* Appends records of one size from `offset` of a ring, around whose end they may wrap. Returns how many fitted. */
static size_t enqueue(struct queue *queue, const char *ring, size_t ring_size, size_t offset, size_t each,
		      size_t count)
{
	struct buffer *buffer = &queue->filling;
	size_t room = (queue->bound - buffer->size) / each;
	size_t size = each * MIN(count, room), before_end = MIN(size, ring_size - offset);

	if (!size || (buffer->size + size > buffer->capacity && !grow(buffer)))
		return 0;
	memcpy(buffer->data + buffer->size, ring + offset, before_end);
	memcpy(buffer->data + buffer->size + before_end, ring, size - before_end);
	buffer->size += size;
	return size / each;
}

/* How many records from `tail` on have this very header, up to a copy's worth. Records are whole words. */
static size_t run_length(const char *ring, size_t ring_size, uint64_t tail, uint64_t head)
{
	const struct perf_event_header *first = (const void *)(ring + (tail & (ring_size - 1)));
	size_t count = 0;

	for (uint64_t at = tail; at < head && at - tail + first->size <= LONGEST_COPY; at += first->size, count++)
		if (memcmp(ring + (at & (ring_size - 1)), first, sizeof(*first)))
			break;
	return count;
}

/* A side-band record begins with its process's id. A birth is the parent's doing, and that id comes second. */
static bool is_of_a_member(const uint8_t *members, const char *ring, size_t ring_size, size_t offset)
{
	const struct perf_event_header *header = (const void *)(ring + offset);
	const uint32_t *ids = (const void *)(ring + ((offset + sizeof(*header)) & (ring_size - 1)));
	uint32_t pid = ids[header->type == PERF_RECORD_FORK];

	return pid < PPB_IDS && __atomic_load_n(members + pid, __ATOMIC_RELAXED) & PPB_MEMBER_DESCRIBED;
}

static void empty_ring(const struct ring *ring, const uint8_t *members)
{
	const char *data = (char *)ring->page + ring->page->data_offset;
	size_t size = ring->page->data_size;
	uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE), tail = ring->page->data_tail;
	struct ppb_drain_counts *counts = &ring->queue->counts;
	bool sifts = members && !ring->takes_samples;

	while (tail < head) {
		size_t offset = tail & (size - 1), count = sifts ? 1 : run_length(data, size, tail, head);
		const struct perf_event_header *header = (const void *)(data + offset);

		if (header->type == PERF_RECORD_THROTTLE) {
			counts->throttled += count;
		} else if (header->type == PERF_RECORD_LOST_SAMPLES) {
			for (size_t i = 0; i < count; i++)
				counts->discarded += *(const uint64_t *)(data + ((offset + i * header->size + sizeof(*header)) & (size - 1)));
		} else if (header->type == PERF_RECORD_UNTHROTTLE || header->type == PERF_RECORD_LOST) {
			/* A LOST record only comes with the next record that fits, so losses are counted elsewhere. */
		} else if (sifts && !is_of_a_member(members, data, size, offset)) {
			/* What other processes do is no part of the recording. */
		} else if (ring->takes_samples == (header->type == PERF_RECORD_SAMPLE)) {
			size_t queued = enqueue(ring->queue, data, size, offset, header->size, count);

			counts->queued += queued;
			counts->dropped += count - queued;
		}
		tail += count * header->size;
	}
	__atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
}

static void set_readable(int fd, bool readable)
{
	eventfd_t ignored;

	if (readable)
		eventfd_write(fd, 1);
	else
		eventfd_read(fd, &ignored);
}

static void publish(struct ppb_drain *drain)
{
	bool is_ready = drain->taken_for_later || drain->has_ended || drain->paused;

	for (int i = 1; i < drain->queue_count; i++)
		is_ready |= drain->queues[i].filling.size != 0;
	if (is_ready != drain->is_ready)
		set_readable(drain->ready, is_ready);
	drain->is_ready = is_ready;
}

static void end(struct ppb_drain *drain)
{
	if (!drain->has_ended)
		set_readable(drain->ended, true);
	drain->has_ended = true;
}

/* Side-band rings go last, so that no sample is queued before the records that explain it. */
static void empty_rings(struct ppb_drain *drain)
{
	if (drain->count && __atomic_load_n(drain->count, __ATOMIC_RELAXED) >= drain->limit)
		end(drain);
	for (int is_sideband = 0; is_sideband <= 1; is_sideband++)
		for (size_t i = 0; i < drain->ring_count; i++)
			if ((drain->rings[i].queue == drain->queues) == is_sideband)
				empty_ring(&drain->rings[i], drain->members);
}

static void *run(void *argument)
{
	struct ppb_drain *drain = argument;
	struct epoll_event events[64];

	ppb_name_thread("ppb-drain");
	sem_post(&drain->started);
	for (;;) {
		int count = epoll_wait(drain->epoll, events, sizeof(events) / sizeof(*events), TICK_MS);
		unsigned sources = 0;
		int ends = 0;

		for (int i = 0; i < count; i++) {
			sources |= 1 << events[i].data.u32;
			ends += events[i].data.u32 == SOURCE_END;
		}
		if (sources & 1 << SOURCE_QUIT)
			return NULL;
		pthread_mutex_lock(&drain->lock);
		if (ends && (drain->awaited -= ends) <= 0)
			end(drain);
		if (drain->bell_word && __atomic_load_n(drain->bell_word, __ATOMIC_RELAXED))
			set_readable(drain->bell, true);
		empty_rings(drain);
		publish(drain);
		pthread_mutex_unlock(&drain->lock);
	}
}

static int watch(struct ppb_drain *drain, int fd, uint32_t events, enum source source)
{
	struct epoll_event event = { .events = events, .data.u32 = source };

	return epoll_ctl(drain->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static void destroy(struct ppb_drain *drain)
{
	int descriptors[] = { drain->epoll, drain->ready, drain->ended, drain->quit, drain->bell };

	for (int i = 0; i < 5; i++)
		if (descriptors[i] >= 0)
			close(descriptors[i]);
	for (int i = 0; i < drain->queue_count; i++) {
		release(&drain->queues[i].filling);
		release(&drain->queues[i].taken);
	}
	sem_destroy(&drain->started);
	pthread_mutex_destroy(&drain->lock);
	free(drain->rings);
	free(drain);
}

struct ppb_drain *ppb_drain_open(int queue_count)
{
	struct ppb_drain *drain = calloc(1, sizeof(*drain) + queue_count * sizeof(struct queue));
	sigset_t all, before;
	int error;

	if (!drain)
		return NULL;
	pthread_mutex_init(&drain->lock, NULL);
	sem_init(&drain->started, 0, 0);
	drain->queue_count = queue_count;
	for (int i = 0; i < queue_count; i++)
		drain->queues[i].bound = i ? SIZE_MAX : SIDEBAND_BOUND;
	drain->epoll = epoll_create1(EPOLL_CLOEXEC);
	drain->ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	drain->ended = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	drain->quit = eventfd(0, EFD_CLOEXEC);
	drain->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if ((drain->epoll | drain->ready | drain->ended | drain->quit | drain->bell) < 0)
		error = errno;
	else
		error = -watch(drain, drain->quit, EPOLLIN, SOURCE_QUIT);
	if (!error) {
		/* Signals are for Python's threads. */
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		error = pthread_create(&drain->thread, NULL, run, drain);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	if (error) {
		destroy(drain);
		errno = error;
		return NULL;
	}
	while (sem_wait(&drain->started))
		;
	return drain;
}

void ppb_drain_close(struct ppb_drain *drain)
{
	set_readable(drain->quit, true);
	pthread_join(drain->thread, NULL);
	ppb_drain_remove_rings(drain);
	destroy(drain);
}

int ppb_drain_ready_fd(struct ppb_drain *drain)
{
	return drain->ready;
}

int ppb_drain_ended_fd(struct ppb_drain *drain)
{
	return drain->ended;
}

int ppb_drain_bell_fd(struct ppb_drain *drain)
{
	return drain->bell;
}

void ppb_drain_ring_for(struct ppb_drain *drain, const uint64_t *word)
{
	pthread_mutex_lock(&drain->lock);
	drain->bell_word = word;
	pthread_mutex_unlock(&drain->lock);
}

int ppb_drain_add_ring(struct ppb_drain *drain, int fd, size_t size, int queue)
{
	struct ring ring = { .mapped = size + getpagesize(), .fd = fd, .queue = drain->queues + MAX(queue, 0),
			     .takes_samples = queue != 0 }, *rings;
	int error;

	ring.page = mmap(NULL, ring.mapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring.page == MAP_FAILED)
		return -errno;
	pthread_mutex_lock(&drain->lock);
	rings = realloc(drain->rings, (drain->ring_count + 1) * sizeof(ring));
	if (rings)
		drain->rings = rings;
	error = rings ? watch(drain, fd, EPOLLIN | EPOLLET, SOURCE_RING) : -ENOMEM;
	if (error)
		munmap(ring.page, ring.mapped);
	else
		rings[drain->ring_count++] = ring;
	pthread_mutex_unlock(&drain->lock);
	return error;
}

void ppb_drain_remove_rings(struct ppb_drain *drain)
{
	pthread_mutex_lock(&drain->lock);
	while (drain->ring_count) {
		struct ring *ring = &drain->rings[--drain->ring_count];

		epoll_ctl(drain->epoll, EPOLL_CTL_DEL, ring->fd, NULL);
		munmap(ring->page, ring->mapped);
	}
	drain->count = NULL;
	drain->members = NULL;
	pthread_mutex_unlock(&drain->lock);
}

void ppb_drain_describe_only(struct ppb_drain *drain, const uint8_t *members)
{
	pthread_mutex_lock(&drain->lock);
	drain->members = members;
	pthread_mutex_unlock(&drain->lock);
}

int ppb_drain_end_on(struct ppb_drain *drain, int fd, uint32_t events)
{
	return watch(drain, fd, events | EPOLLONESHOT, SOURCE_END);
}

void ppb_drain_await(struct ppb_drain *drain, int count)
{
	pthread_mutex_lock(&drain->lock);
	drain->awaited = count;
	pthread_mutex_unlock(&drain->lock);
}

void ppb_drain_end_at(struct ppb_drain *drain, const uint64_t *count, uint64_t limit)
{
	pthread_mutex_lock(&drain->lock);
	drain->count = count;
	drain->limit = limit;
	pthread_mutex_unlock(&drain->lock);
}

void ppb_drain_end(struct ppb_drain *drain)
{
	pthread_mutex_lock(&drain->lock);
	end(drain);
	publish(drain);
	pthread_mutex_unlock(&drain->lock);
}

void ppb_drain_set_paused(struct ppb_drain *drain, int paused)
{
	pthread_mutex_lock(&drain->lock);
	drain->paused = paused;
	publish(drain);
	pthread_mutex_unlock(&drain->lock);
}

int ppb_drain_flush(struct ppb_drain *drain, struct ppb_drain_counts *counts)
{
	bool has_ended;

	pthread_mutex_lock(&drain->lock);
	empty_rings(drain);
	publish(drain);
	for (int i = 0; counts && i < drain->queue_count; i++)
		counts[i] = drain->queues[i].counts;
	has_ended = drain->has_ended;
	pthread_mutex_unlock(&drain->lock);
	return has_ended;
}

static void swap(struct queue *queue, struct ppb_batch *batch)
{
	struct buffer spare = queue->taken;

	if (spare.size > queue->bound) /* it grew before there was a bound */
		release(&spare);
	spare.size = 0;
	queue->taken = queue->filling;
	queue->filling = spare;
	*batch = (struct ppb_batch){ queue->taken.data, queue->taken.size };
}

void ppb_drain_take(struct ppb_drain *drain, enum ppb_take what, size_t bound, struct ppb_batch *batches)
{
	pthread_mutex_lock(&drain->lock);
	empty_rings(drain);
	swap(drain->queues, batches);
	drain->taken_for_later &= what != PPB_TAKE_ALL;
	for (int i = 1; what != PPB_TAKE_SIDEBAND && i < drain->queue_count; i++) {
		if (what == PPB_TAKE_ALL)
			drain->queues[i].bound = bound;
		swap(drain->queues + i, batches + i);
		drain->taken_for_later |= what == PPB_TAKE_FOR_LATER && batches[i].size;
	}
	publish(drain);
	pthread_mutex_unlock(&drain->lock);
}

void ppb_name_thread(const char *name)
{
	pthread_setname_np(pthread_self(), name);
}

int ppb_await_handlers(void)
{
	/* This command waits for an RCU grace period, and handlers run inside a read-side section. */
	return syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) ? -errno : 0;
}
