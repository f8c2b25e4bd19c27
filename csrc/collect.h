/* libbpf hands messages and ring buffer records to callbacks. These collect them for Python to fetch. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct perf_buffer;
struct ring_buffer;

/* Pieces end to end: each is a u32 length, a u32 tag and the bytes. The owner frees `data`. */
struct ppb_pieces {
    char *data;
    size_t size, capacity;
};

/* Between these two calls, libbpf's messages on this thread become pieces, tagged with their level. */
void ppb_messages_begin(struct ppb_pieces *into, bool debug);
void ppb_messages_end(void);

/* A reader whose ring_buffer__consume appends records to `into`, and pauses with -EAGAIN after 1 MiB. */
struct ring_buffer *ppb_record_reader(int map_fd, struct ppb_pieces *into);

/* The same for a perf event array, whose events `attr` describes. Each piece is a whole sample, without its header. */
struct perf_buffer *ppb_perf_reader(int map_fd, size_t pages, void *attr, struct ppb_pieces *into);
