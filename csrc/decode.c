/* Nothing in a record is trusted: files come from anywhere. Nor is anything aligned, so loads are copies. */
#include "records.h"

#include <linux/perf_event.h>
#include <string.h>

/* Records of perf's own, each followed by data that its header's size leaves out. */
enum { RECORD_TRACING_DATA = 66, RECORD_AUXTRACE = 71 };

/* Very common, and of no use to a reader that sorts everything. */
enum { RECORD_FINISHED_ROUND = 68 };

enum { BLOCK = 128 }; /* samples that stay in the first-level cache together */

struct cursor {
	const uint8_t *at;
	uint64_t left;
};

static inline bool skip(struct cursor *cursor, uint64_t size)
{
	if (size > cursor->left)
		return false;
	cursor->at += size;
	cursor->left -= size;
	return true;
}

/* Reads a little-endian number of up to 8 bytes. */
static inline bool take(struct cursor *cursor, uint64_t size, uint64_t *value)
{
	if (size > cursor->left)
		return false;
	*value = 0;
	memcpy(value, cursor->at, size);
	return skip(cursor, size);
}

static inline bool is_like(const uint8_t *record, struct perf_event_header model)
{
	struct perf_event_header header;

	memcpy(&header, record, sizeof(header));
	return header.type == model.type && header.size == model.size;
}

void ppb_scan_records(const uint8_t *records, int64_t size, struct ppb_scan *scan)
{
	int64_t at = scan->end, samples = 0, others = 0, capacity = scan->capacity;
	int64_t *starts = scan->starts, *sizes = scan->sizes;
	struct perf_event_header header;

	scan->corrupt = false;
	while (size - at >= (int64_t)sizeof(header) && samples < capacity && others < capacity) {
		uint64_t follows = 0;

		memcpy(&header, records + at, sizeof(header));
		if (header.size < sizeof(header)) {
			scan->corrupt = true;
			break;
		}
		if (header.size > size - at)
			break;
		if (header.type == PERF_RECORD_SAMPLE) {
			/* Samples of one size come in runs. Stepping by that size, not by each one's own, lets
			 * the CPU look ahead. */
			do {
				starts[samples] = at;
				sizes[samples++] = header.size;
				at += header.size;
			} while (samples < capacity && header.size <= size - at && is_like(records + at, header));
			continue;
		}
		if (header.type == RECORD_TRACING_DATA || header.type == RECORD_AUXTRACE) {
			struct cursor body = {records + at + sizeof(header), header.size - sizeof(header)};

			scan->corrupt = !take(&body, header.type == RECORD_AUXTRACE ? 8 : 4, &follows);
			if (scan->corrupt || follows > (uint64_t)(size - at - header.size))
				break;
		}
		if (header.type != RECORD_FINISHED_ROUND)
			scan->others[others++] = at;
		at += header.size + follows;
	}
	scan->end = at;
	scan->sample_count = samples;
	scan->other_count = others;
}

static inline void put(const struct ppb_column *column, int64_t row, const uint8_t *from, uint32_t size)
{
	uint8_t *to = column->values + row * column->width;

	/* Constant sizes make these single moves. */
	if (size == 8)
		memcpy(to, from, 8);
	else if (size == 4)
		memcpy(to, from, 4);
	else if (size == 2)
		memcpy(to, from, 2);
	else
		memcpy(to, from, size);
}

/* Passes over a field of varying length, and says where its contents lie. */
static bool find_contents(struct cursor *cursor, const struct ppb_step *step, const uint8_t **start,
			  int64_t *length)
{
	uint64_t word, valid;

	*start = cursor->at;
	if (!take(cursor, step->kind == PPB_STEP_RAW ? 4 : 8, &word))
		return false;
	if (step->kind == PPB_STEP_REGS) {
		*length = word ? 8 + step->size : 8;
		return skip(cursor, *length - 8);
	}
	if (step->kind == PPB_STEP_SECTION && word == UINT64_MAX) {
		*length = -1;
		return true;
	}
	if (word > cursor->left) /* which also keeps the sums below from overflowing */
		return false;
	*start = cursor->at;
	*length = word;
	switch (step->kind) {
	case PPB_STEP_LIST:
		if (!skip(cursor, step->span))
			return false;
		*start = cursor->at;
		*length = word * step->size;
		return skip(cursor, word * (step->size + step->extra));
	case PPB_STEP_STACK:
		if (!word)
			return true;
		if (!skip(cursor, word) || !take(cursor, 8, &valid) || valid > word)
			return false;
		*length = valid;
		return true;
	case PPB_STEP_SECTION:
		return word % step->size == 0 && skip(cursor, (word + 7) & ~7ull);
	default:
		return skip(cursor, word);
	}
}

static inline bool decode_sample(const uint8_t *records, struct cursor cursor, const struct ppb_step *step,
				 const struct ppb_column *columns, int64_t row)
{
	for (;; step++) {
		const uint8_t *field = cursor.at;

		if (step->kind == PPB_STEP_NUMBER) {
			if (!skip(&cursor, step->span))
				return false;
			if (step->column >= 0)
				put(&columns[step->column], row, field, step->size);
		} else if (step->kind == PPB_STEP_END) {
			return true;
		} else if (step->kind == PPB_STEP_MAY_END) {
			if (!cursor.left)
				return true;
		} else if (step->kind == PPB_STEP_IF) {
			uint64_t word;

			if (!take(&cursor, 8, &word))
				return false;
			put(&columns[step->column], row, field, 8);
			if (!word)
				step += step->span;
		} else {
			struct cursor rest = cursor; /* a copy, so that `cursor` can stay in registers */
			int64_t length;

			if (!find_contents(&rest, step, &field, &length))
				return false;
			cursor = rest;
			if (step->column >= 0) {
				columns[step->column].starts[row] = field - records;
				columns[step->column].lengths[row] = length;
			}
		}
	}
}

static inline void copy_down(const uint8_t *field, const int64_t *starts, int64_t count, uint8_t *to,
			     uint32_t width, uint32_t size)
{
#pragma GCC unroll 4
	for (int64_t row = 0; row < count; row++)
		memcpy(to + row * width, field + starts[row], size);
}

/* The numbers that begin a layout are at fixed places, so each is read for a block of samples in one tight
 * loop: several times faster than following the steps sample by sample. */
static void decode_prefix(const uint8_t *records, const int64_t *starts, int64_t first, int64_t count,
			  const struct ppb_step *step, const struct ppb_column *columns)
{
	for (; step->kind == PPB_STEP_NUMBER; records += step->span, step++) {
		if (step->column < 0)
			continue;
		uint32_t width = columns[step->column].width;
		uint8_t *to = columns[step->column].values + first * width;

		if (step->size == 8)
			copy_down(records, starts, count, to, width, 8);
		else if (step->size == 4)
			copy_down(records, starts, count, to, width, 4);
		else if (step->size == 2)
			copy_down(records, starts, count, to, width, 2);
		else
			copy_down(records, starts, count, to, width, step->size);
	}
}

int64_t ppb_decode_samples(const uint8_t *records, const int64_t *starts, const int64_t *sizes, int64_t count,
			   const struct ppb_step *steps, const int32_t *layouts,
			   const struct ppb_column *columns)
{
	const struct ppb_step *rest = steps;
	int64_t prefix = 0;

	for (; !layouts && rest->kind == PPB_STEP_NUMBER; rest++)
		prefix += rest->span;
	for (int64_t first = 0; first < count; first += BLOCK) {
		int64_t end = first + BLOCK < count ? first + BLOCK : count, whole = first;

		while (whole < end && sizes[whole] >= prefix)
			whole++;
		if (prefix)
			decode_prefix(records, starts + first, first, whole - first, steps, columns);
		for (int64_t row = first; row < whole && (layouts || rest->kind != PPB_STEP_END); row++) {
			struct cursor cursor = {records + starts[row] + prefix, sizes[row] - prefix};

			if (!decode_sample(records, cursor, layouts ? steps + layouts[row] : rest, columns, row))
				return row;
		}
		if (whole < end)
			return whole;
	}
	return count;
}

int64_t ppb_find_owners(const uint8_t *records, const int64_t *starts, const int64_t *sizes, int64_t count,
			int64_t offset, const uint64_t *ids, const uint16_t *owners, int64_t id_count, uint16_t *out)
{
	int64_t place = 0;

	for (int64_t row = 0; row < count; row++) {
		uint64_t id;

		if (sizes[row] < offset + 8)
			return row;
		memcpy(&id, records + starts[row] + offset, 8);
		if (id != ids[place]) { /* the samples of one ring come together */
			place = 0;
			for (int64_t left = id_count; left > 1; left -= left / 2)
				place += ids[place + left / 2] <= id ? left / 2 : 0;
			if (id != ids[place])
				return row;
		}
		out[row] = owners[place];
	}
	return count;
}

bool ppb_decode_even(const uint8_t *records, int64_t count, uint16_t size, const struct ppb_step *steps,
		     const struct ppb_column *columns)
{
	struct perf_event_header model = {.type = PERF_RECORD_SAMPLE, .size = size};
	int64_t starts[BLOCK];

	for (int row = 0; row < BLOCK; row++)
		starts[row] = row * size;
	for (int64_t first = 0; first < count; first += BLOCK, records += BLOCK * size) {
		int64_t rows = count - first < BLOCK ? count - first : BLOCK;

		for (int row = 0; row < rows; row++)
			if (!is_like(records + starts[row], model))
				return false;
		decode_prefix(records, starts, first, rows, steps, columns);
	}
	return true;
}

void ppb_gather(const uint8_t *source, const int64_t *starts, const int64_t *lengths, int64_t count,
		uint8_t *out)
{
	for (int64_t row = 0; row < count; row++) {
		if (lengths[row] > 0) {
			memcpy(out, source + starts[row], lengths[row]);
			out += lengths[row];
		}
	}
}
