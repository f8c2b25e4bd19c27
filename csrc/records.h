/* perf's records to columns and back. A layout, made in perf/layout.py, lists the steps of one sample. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum ppb_step_kind {
	PPB_STEP_NUMBER,  /* `size` bytes of value in a field of `span` bytes */
	PPB_STEP_IF,      /* a u64; if it is 0, the next `span` steps are not in the record */
	PPB_STEP_LIST,    /* a u64 count, `span` other bytes, items of `size` bytes, `extra` other bytes an item */
	PPB_STEP_RAW,     /* a u32 size, and the bytes */
	PPB_STEP_REGS,    /* a u64 ABI and, unless it is 0, `size` bytes of registers */
	PPB_STEP_STACK,   /* a u64 size and, unless it is 0, the bytes and a u64 that says how many are valid */
	PPB_STEP_SECTION, /* a u64 size (all ones: absent), and the bytes padded to 8 */
	PPB_STEP_MAY_END, /* the record may end here */
	PPB_STEP_END
};

struct ppb_step {
	enum ppb_step_kind kind;
	int32_t column; /* -1: none */
	uint32_t size, span, extra;
};

/* Numbers use `values` and `width`. What varies in length uses `starts` and `lengths`, both in bytes:
 * of the records when decoding (a length of -1 is absent), and of `values` when encoding. */
struct ppb_column {
	uint8_t *values;
	int64_t *starts, *lengths;
	uint32_t width;
};

struct ppb_scan {
	int64_t *starts, *sizes; /* of the samples */
	int64_t *others;         /* where the other records start, but for perf's FINISHED_ROUND */
	int64_t capacity;        /* of each of the three */
	int64_t sample_count, other_count;
	int64_t end;  /* of the last whole record that was taken */
	bool corrupt; /* the record at `end` has an impossible size */
};

/* Indexes whole records from `scan->end` on, until they run out or an array is full. */
void ppb_scan_records(const uint8_t *records, int64_t size, struct ppb_scan *scan);

/* Sample i follows the layout at `steps[layouts[i]]`, or the first if `layouts` is NULL. What a sample
 * lacks is left untouched. Returns `count`, or the index of the first sample too short for its layout. */
int64_t ppb_decode_samples(const uint8_t *records, const int64_t *starts, const int64_t *sizes, int64_t count,
			   const struct ppb_step *steps, const int32_t *layouts,
			   const struct ppb_column *columns);

/* Gives each sample the owner of the id that it has at `offset`. `ids` ascend, and there is at least one. Returns
 * `count`, or the index of the first sample that is too short or whose id is not among them. */
int64_t ppb_find_owners(const uint8_t *records, const int64_t *starts, const int64_t *sizes, int64_t count,
			int64_t offset, const uint64_t *ids, const uint16_t *owners, int64_t id_count, uint16_t *out);

/* Decodes `count` records that lie end to end, by a layout of numbers whose spans add up to `size`. False if one of
 * them is not a sample of that size. */
bool ppb_decode_even(const uint8_t *records, int64_t count, uint16_t size, const struct ppb_step *steps,
		     const struct ppb_column *columns);

/* Copies pieces of `source` end to end. */
void ppb_gather(const uint8_t *source, const int64_t *starts, const int64_t *lengths, int64_t count,
		uint8_t *out);

/* Writes samples to `out`, which is zeroed, or only measures them if it is NULL. Returns their size, or -1
 * if one does not fit a record. */
int64_t ppb_encode_samples(uint8_t *out, int64_t count, const struct ppb_step *steps, const int32_t *layouts,
			   const struct ppb_column *columns);
