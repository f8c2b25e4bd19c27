/* The inverse of decode.c, along the same layouts. */
#include "records.h"

#include <linux/perf_event.h>
#include <string.h>

struct output {
	uint8_t *bytes; /* NULL while measuring */
	int64_t size;
};

/* Writes `size` bytes in a field of `span`. */
static inline void emit(struct output *output, const void *from, uint64_t size, uint64_t span)
{
	if (output->bytes && size == 8)
		memcpy(output->bytes + output->size, from, 8);
	else if (output->bytes && size)
		memcpy(output->bytes + output->size, from, size);
	output->size += span;
}

static inline void emit_word(struct output *output, uint64_t word)
{
	emit(output, &word, 8, 8);
}

static void emit_contents(struct output *output, const struct ppb_step *step, const uint8_t *contents,
			  uint64_t length)
{
	uint64_t padded = (length + 7) & ~7ull;

	switch (step->kind) {
	case PPB_STEP_LIST:
		emit_word(output, length / step->size);
		emit(output, contents, length, length);
		break;
	case PPB_STEP_RAW:
		padded = ((length + 4 + 7) & ~7ull) - 4;
		emit(output, &padded, 4, 4);
		emit(output, contents, length, padded);
		break;
	case PPB_STEP_REGS:
		if (length == 8 + step->size)
			emit(output, contents, length, length);
		else
			emit_word(output, PERF_SAMPLE_REGS_ABI_NONE);
		break;
	case PPB_STEP_STACK:
		emit_word(output, padded);
		emit(output, contents, length, padded);
		if (length)
			emit_word(output, length);
		break;
	default:
		break;
	}
}

static void encode_sample(struct output *output, const struct ppb_step *step, const struct ppb_column *columns,
			  int64_t row)
{
	for (; step->kind != PPB_STEP_END; step++) {
		const struct ppb_column *column;
		uint64_t word;

		if (step->column < 0) {
			output->size += step->span;
			continue;
		}
		column = &columns[step->column];
		if (step->kind == PPB_STEP_NUMBER) {
			emit(output, column->values + row * column->width, step->size, step->span);
		} else if (step->kind == PPB_STEP_IF) {
			memcpy(&word, column->values + row * 8, 8);
			emit_word(output, word);
			if (!word)
				step += step->span;
		} else {
			emit_contents(output, step, column->values + column->starts[row], column->lengths[row]);
		}
	}
}

int64_t ppb_encode_samples(uint8_t *out, int64_t count, const struct ppb_step *steps, const int32_t *layouts,
			   const struct ppb_column *columns)
{
	struct output output = {out, 0};

	for (int64_t row = 0; row < count; row++) {
		int64_t start = output.size;
		struct perf_event_header header;

		encode_sample(&output, layouts ? steps + layouts[row] : steps, columns, row);
		if (output.size - start > UINT16_MAX)
			return -1;
		if (out) {
			memcpy(&header, out + start, sizeof(header));
			header.type = PERF_RECORD_SAMPLE;
			header.size = output.size - start;
			memcpy(out + start, &header, sizeof(header));
		}
	}
	return output.size;
}
