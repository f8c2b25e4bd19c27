/* Reads little-endian numbers from bytes that are not trusted. Past the end they are 0, and `failed` is set. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct bytes {
	const uint8_t *at, *end;
	bool failed;
};

/* The next `size` bytes, as a reader of their own. */
static inline struct bytes take_bytes(struct bytes *from, uint64_t size)
{
	if (size > (uint64_t)(from->end - from->at)) {
		*from = (struct bytes){ from->end, from->end, true };
		return *from;
	}
	from->at += size;
	return (struct bytes){ from->at - size, from->at, from->failed };
}

/* All that follows the first `offset` bytes. */
static inline struct bytes bytes_from(struct bytes whole, uint64_t offset)
{
	take_bytes(&whole, offset);
	return whole;
}

static inline uint64_t take_number(struct bytes *from, uint64_t size)
{
	struct bytes field = take_bytes(from, size);
	uint64_t value = 0;

	if (!field.failed)
		memcpy(&value, field.at, size);
	return value;
}

static inline uint64_t take_leb128(struct bytes *from, bool is_signed)
{
	uint64_t value = 0;

	for (int shift = 0; shift < 64; shift += 7) {
		uint64_t byte = take_number(from, 1);

		value |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			return is_signed && byte & 0x40 && shift < 57 ? value | ~0ull << (shift + 7) : value;
	}
	from->failed = true;
	return 0;
}
