#include "spaces.h"

#include <stdbool.h>
#include <stdlib.h>

/* A node spans a run of the gaps between bounds. The newest change on the way down to a gap has it. */
struct node {
	uint32_t child[2];
	int32_t change;
};

struct ppb_spaces {
	struct node *nodes; /* node 0 is the empty tree */
	size_t used, room;
	uint32_t *roots;
	const uint64_t *bounds;
	int64_t gaps;
};

/* One change copies at most four nodes a level. */
enum { MOST_NEW_NODES = 4 * 34 };

static uint32_t paint(struct ppb_spaces *spaces, uint32_t old, int64_t low, int64_t high, uint64_t start,
		      uint64_t end, int32_t change)
{
	if (end <= spaces->bounds[low] || spaces->bounds[high] <= start)
		return old;
	struct node node = { .change = change };
	if (spaces->bounds[low] < start || end < spaces->bounds[high]) {
		int64_t middle = (low + high) / 2;
		node = spaces->nodes[old];
		node.child[0] = paint(spaces, node.child[0], low, middle, start, end, change);
		node.child[1] = paint(spaces, node.child[1], middle, high, start, end, change);
	}
	spaces->nodes[spaces->used] = node;
	return spaces->used++;
}

static bool make_room(struct ppb_spaces *spaces)
{
	if (spaces->used + MOST_NEW_NODES <= spaces->room)
		return true;
	size_t room = 2 * (spaces->used + MOST_NEW_NODES);
	struct node *nodes = room > UINT32_MAX ? NULL : realloc(spaces->nodes, room * sizeof(*nodes));
	if (!nodes)
		return false;
	spaces->nodes = nodes;
	spaces->room = room;
	return true;
}

struct ppb_spaces *ppb_spaces_new(const int64_t *before, const uint64_t *starts, const uint64_t *ends,
				  int64_t changes, const uint64_t *bounds, int64_t bound_count)
{
	struct ppb_spaces *spaces = calloc(1, sizeof(*spaces));
	if (!spaces)
		return NULL;
	spaces->bounds = bounds;
	spaces->gaps = bound_count - 1;
	spaces->roots = calloc(changes + 1, sizeof(*spaces->roots));
	if (!spaces->roots || !make_room(spaces))
		goto fail;
	spaces->nodes[spaces->used++] = (struct node){ .change = -1 };
	for (int64_t i = 0; i < changes; i++) {
		if (!make_room(spaces))
			goto fail;
		uint32_t root = before[i] < 0 ? 0 : spaces->roots[before[i]];
		if (starts[i] < ends[i])
			root = paint(spaces, root, 0, spaces->gaps, starts[i], ends[i], i);
		spaces->roots[i] = root;
	}
	return spaces;
fail:
	ppb_spaces_free(spaces);
	return NULL;
}

void ppb_spaces_free(struct ppb_spaces *spaces)
{
	free(spaces->nodes);
	free(spaces->roots);
	free(spaces);
}

int64_t ppb_spaces_find(const struct ppb_spaces *spaces, int64_t state, uint64_t address)
{
	int64_t low = 0, high = spaces->gaps, newest = -1;
	if (state < 0 || high < 1 || address < spaces->bounds[0] || address >= spaces->bounds[high])
		return -1;
	for (uint32_t at = spaces->roots[state]; at;) {
		const struct node *node = &spaces->nodes[at];
		int64_t middle = (low + high) / 2;
		bool upper = address >= spaces->bounds[middle];
		if (node->change > newest)
			newest = node->change;
		at = node->child[upper];
		low = upper ? middle : low;
		high = upper ? high : middle;
	}
	return newest;
}

void ppb_spaces_find_all(const struct ppb_spaces *spaces, const int64_t *states, const uint64_t *addresses,
			 int64_t count, int64_t *found)
{
	for (int64_t i = 0; i < count; i++)
		found[i] = ppb_spaces_find(spaces, states[i], addresses[i]);
}
