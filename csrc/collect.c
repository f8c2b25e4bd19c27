#define _GNU_SOURCE
#include "collect.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Without a pause, a program that produces faster than we consume would never let us return. */
#define RECORD_BATCH (1 << 20)

static __thread struct ppb_pieces *messages;
static __thread bool want_debug;

static int append(struct ppb_pieces *pieces, uint32_t tag, const void *bytes, uint32_t length)
{
    const uint32_t header[] = {length, tag};
    size_t size = pieces->size + sizeof header + length;

    if (size > pieces->capacity) {
        char *grown = realloc(pieces->data, 2 * size);
        if (!grown)
            return -ENOMEM;
        pieces->data = grown;
        pieces->capacity = 2 * size;
    }
    memcpy(pieces->data + pieces->size, header, sizeof header);
    memcpy(pieces->data + pieces->size + sizeof header, bytes, length);
    pieces->size = size;
    return 0;
}

static int on_message(enum libbpf_print_level level, const char *format, va_list arguments)
{
    int saved_errno = errno; /* libbpf reads errno after it prints */
    char *text;

    if (messages && (level != LIBBPF_DEBUG || want_debug)) {
        int length = vasprintf(&text, format, arguments);
        if (length >= 0) {
            append(messages, level, text, length);
            free(text);
        }
    }
    errno = saved_errno;
    return 0;
}

void ppb_messages_begin(struct ppb_pieces *into, bool debug)
{
    messages = into;
    want_debug = debug;
    libbpf_set_print(on_message);
}

void ppb_messages_end(void)
{
    messages = NULL;
}

static int on_record(void *context, void *record, size_t size)
{
    struct ppb_pieces *pieces = context;
    int error = append(pieces, 0, record, size);

    return error ? error : pieces->size >= RECORD_BATCH ? -EAGAIN : 0;
}

struct ring_buffer *ppb_record_reader(int map_fd, struct ppb_pieces *into)
{
    return ring_buffer__new(map_fd, on_record, into, NULL);
}

static enum bpf_perf_event_ret on_perf_record(void *context, int cpu, struct perf_event_header *header)
{
    if (header->type == PERF_RECORD_SAMPLE && append(context, cpu, header + 1, header->size - sizeof *header))
        return LIBBPF_PERF_EVENT_ERROR;
    return LIBBPF_PERF_EVENT_CONT;
}

struct perf_buffer *ppb_perf_reader(int map_fd, size_t pages, void *attr, struct ppb_pieces *into)
{
    return perf_buffer__new_raw(map_fd, pages, attr, on_perf_record, into, NULL);
}
