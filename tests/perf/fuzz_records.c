/* Usage: fuzz_records SEED ROUNDS. Encodes random samples in a random layout and checks that they come back;
 * then damages the records and decodes them again. Every allocation is exact, for AddressSanitizer's sake. */
#include "records.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STEPS = 12, MAX_ROWS = 200, POOL = 256 };

static struct ppb_step steps[MAX_STEPS + 2];
static struct ppb_column source[MAX_STEPS];
static int step_count;
static long accepted, refused;

static int below(int limit)
{
	return random() % limit;
}

static bool is_number(int step)
{
	return steps[step].kind == PPB_STEP_NUMBER || steps[step].kind == PPB_STEP_IF;
}

static int64_t random_length(const struct ppb_step *step)
{
	switch (step->kind) {
	case PPB_STEP_RAW:
		return 4 + 8 * below(6);
	case PPB_STEP_REGS:
		return 8 + step->size;
	case PPB_STEP_STACK:
		return below(40);
	default:
		return step->size * below(5);
	}
}

static void invent(int rows)
{
	static const struct ppb_step kinds[] = {
		{PPB_STEP_NUMBER, 0, 8, 8, 0}, {PPB_STEP_NUMBER, 0, 4, 8, 0},  {PPB_STEP_NUMBER, 0, 2, 8, 0},
		{PPB_STEP_IF, 0, 8, 0, 0},     {PPB_STEP_NUMBER, 0, 16, 16, 0}, {PPB_STEP_LIST, 0, 8, 0, 0},
		{PPB_STEP_LIST, 0, 24, 0, 0},  {PPB_STEP_RAW, 0, 0, 0, 0},     {PPB_STEP_REGS, 0, 24, 0, 0},
		{PPB_STEP_STACK, 0, 0, 0, 0},
	};

	step_count = 1 + below(MAX_STEPS);
	steps[0] = (struct ppb_step){PPB_STEP_NUMBER, -1, 0, 8, 0};
	for (int i = 1; i < step_count; i++) {
		struct ppb_column *column = &source[i];

		steps[i] = kinds[below(sizeof(kinds) / sizeof(*kinds))];
		steps[i].column = i;
		if (steps[i].kind == PPB_STEP_IF)
			steps[i].span = below(step_count - i);
		size_t size = is_number(i) ? rows * steps[i].size : POOL;

		*column = (struct ppb_column){malloc(size), malloc(8 * rows), malloc(8 * rows), steps[i].size};
		for (size_t at = 0; at < size; at++)
			column->values[at] = 1 + below(255);
		for (int row = 0; row < rows; row++) {
			column->starts[row] = below(POOL / 2);
			column->lengths[row] = random_length(&steps[i]);
		}
	}
	steps[step_count].kind = PPB_STEP_END;
}

static void release(struct ppb_column *columns)
{
	for (int i = 1; i < step_count; i++) {
		free(columns[i].values);
		free(columns[i].starts);
		free(columns[i].lengths);
	}
}

static void check(int step, const uint8_t *records, const struct ppb_column *got, int64_t rows, bool intact)
{
	const struct ppb_column *want = &source[step];
	int64_t total = 0;

	if (is_number(step)) {
		assert(!intact || !memcmp(got->values, want->values, rows * got->width));
		return;
	}
	for (int64_t row = 0; row < rows; row++)
		total += got->lengths[row] > 0 ? got->lengths[row] : 0;
	uint8_t *gathered = malloc(total), *at = gathered;

	ppb_gather(records, got->starts, got->lengths, rows, gathered);
	for (int64_t row = 0; intact && row < rows; at += got->lengths[row++]) {
		assert(got->lengths[row] == want->lengths[row]);
		assert(!memcmp(at, want->values + want->starts[row], got->lengths[row]));
	}
	free(gathered);
}

static int ascending(const void *left, const void *right)
{
	return (*(const uint64_t *)left > *(const uint64_t *)right) - (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* The ids are those of some of the samples, so that both answers come up. */
static void check_owners(const uint8_t *records, const struct ppb_scan *scan)
{
	int64_t rows = scan->sample_count, offset = 8 * below(3), known = 1, row;
	uint64_t *ids = calloc(rows + 1, 8), id;
	uint16_t *owners = malloc(2 * (rows + 1)), *found = malloc(2 * rows);

	for (row = 0; row < rows && scan->sizes[row] >= offset + 8 && below(100); row++)
		memcpy(&ids[known++], records + scan->starts[row] + offset, 8);
	qsort(ids, known, 8, ascending);
	for (int64_t at = 0; at < known; at++)
		owners[at] = ids[at] % 65521;
	int64_t done = ppb_find_owners(records, scan->starts, scan->sizes, rows, offset, ids, owners, known, found);

	for (row = 0; row < rows && scan->sizes[row] >= offset + 8; row++) {
		memcpy(&id, records + scan->starts[row] + offset, 8);
		if (!bsearch(&id, ids, known, 8, ascending))
			break;
		assert(row < done && found[row] == id % 65521);
	}
	assert(done == row);
	free(ids);
	free(owners);
	free(found);
}

/* Against the obvious way to do each, on whatever the records are. */
static void check_shortcuts(const uint8_t *records, int64_t size, const struct ppb_scan *scan)
{
	int64_t rows = scan->sample_count;
	bool even = rows && scan->sizes[0] * rows == size;

	for (int64_t row = 0; row < rows; row++)
		even &= scan->sizes[row] == scan->sizes[0];
	check_owners(records, scan);
	if (!rows || size % scan->sizes[0])
		return;

	int64_t each = scan->sizes[0];
	struct ppb_step last_byte[] = {{PPB_STEP_NUMBER, -1, 0, each - 1, 0}, {PPB_STEP_NUMBER, 0, 1, 1, 0},
				       {.kind = PPB_STEP_END}};
	struct ppb_column column = {.values = malloc(size / each), .width = 1};

	assert(ppb_decode_even(records, size / each, each, last_byte, &column) == even);
	for (int64_t row = 0; even && row < rows; row++)
		assert(column.values[row] == records[(row + 1) * each - 1]);
	free(column.values);
}

/* `expected` is the number of samples in intact records, and -1 for damaged ones. */
static void decode(const uint8_t *records, int64_t size, int64_t expected)
{
	int64_t most = size / 8;
	struct ppb_scan scan = {malloc(8 * most), malloc(8 * most), malloc(8 * most), .capacity = most};
	struct ppb_column columns[MAX_STEPS];

	ppb_scan_records(records, size, &scan);
	int64_t rows = scan.sample_count;
	int32_t *layouts = below(2) ? calloc(rows, 4) : NULL;

	assert(scan.end <= size);
	for (int i = 1; i < step_count; i++)
		columns[i] = (struct ppb_column){calloc(rows, steps[i].size), calloc(rows, 8), calloc(rows, 8),
						 steps[i].size};
	int64_t done = ppb_decode_samples(records, scan.starts, scan.sizes, rows, steps, layouts, columns);

	check_shortcuts(records, size, &scan);
	assert(expected < 0 || (done == expected && scan.end == size));
	*(done == rows ? &accepted : &refused) += expected < 0;
	for (int i = 1; i < step_count; i++)
		check(i, records, &columns[i], done, expected >= 0);
	release(columns);
	free(layouts);
	free(scan.starts);
	free(scan.sizes);
	free(scan.others);
}

static void damage(uint8_t *records, int64_t size)
{
	static const uint64_t words[] = {0, 1, 7, 66, 71, 1ull << 61, 1ull << 63, UINT64_MAX - 7, UINT64_MAX,
					 UINT64_MAX / 24 + 1, 66 | 16ull << 48, 71 | 16ull << 48, 9 | 9ull << 48};

	for (int times = below(4); times && size >= 8; times--) {
		if (below(2))
			records[below(size)] = random();
		else
			memcpy(records + 8 * below(size / 8), &words[below(sizeof(words) / 8)], 8);
	}
}

/* Brings in the steps that only the decoder knows. */
static void vary_layout(void)
{
	struct ppb_step *step = &steps[below(step_count)];

	if (step->kind == PPB_STEP_LIST && below(2))
		step->kind = PPB_STEP_SECTION;
	else if (step->kind == PPB_STEP_LIST)
		step->span = 8 * below(2), step->extra = 8 * below(2);
	else if (step->kind == PPB_STEP_RAW)
		step->kind = PPB_STEP_MAY_END;
}

int main(int argc, char **argv)
{
	assert(argc == 3);
	srandom(atoi(argv[1]));
	for (long rounds = atol(argv[2]); rounds; rounds--) {
		int rows = 1 + below(below(20) ? 4 : MAX_ROWS);

		invent(rows);
		int64_t size = ppb_encode_samples(NULL, rows, steps, NULL, source);
		uint8_t *records = calloc(size, 1);

		assert(ppb_encode_samples(records, rows, steps, NULL, source) == size);
		decode(records, size, rows);
		for (int attempt = 0; attempt < 8; attempt++) {
			int64_t kept = below(4) ? size : below(size);
			uint8_t *copy = malloc(kept);

			memcpy(copy, records, kept);
			damage(copy, kept);
			if (attempt >= 4)
				vary_layout();
			decode(copy, kept, -1);
			free(copy);
		}
		free(records);
		release(source);
	}
	printf("%ld %ld\n", accepted, refused);
	return 0;
}
