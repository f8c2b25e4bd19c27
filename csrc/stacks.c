#include "stacks.h"

#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>

static uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

static bool same_chain(const struct ppb_chains *chains, int64_t a, int64_t b)
{
	return chains->lengths[a] == chains->lengths[b] &&
	       !memcmp(chains->words + chains->starts[a], chains->words + chains->starts[b],
		       chains->lengths[a] * sizeof(uint64_t));
}

int64_t ppb_distinct_chains(const struct ppb_chains *chains, const int64_t *states, int64_t *ids,
			    int64_t *firsts)
{
	size_t size = 2;
	while (size < 2 * (size_t)chains->count)
		size *= 2;
	uint32_t *slots = calloc(size, sizeof(*slots)); /* an id plus 1 */
	if (!slots)
		return -1;
	int64_t distinct = 0;
	for (int64_t row = 0; row < chains->count; row++) {
		uint64_t hash = mix(1, states[row]);
		for (int64_t i = 0; i < chains->lengths[row]; i++)
			hash = mix(hash, chains->words[chains->starts[row] + i]);
		size_t at = hash & (size - 1);
		for (; slots[at]; at = (at + 1) & (size - 1)) {
			int64_t first = firsts[slots[at] - 1];
			if (states[first] == states[row] && same_chain(chains, first, row))
				break;
		}
		if (!slots[at]) {
			firsts[distinct++] = row;
			slots[at] = distinct;
		}
		ids[row] = slots[at] - 1;
	}
	free(slots);
	return distinct;
}

struct site_set {
	struct ppb_site *sites;
	uint32_t *slots; /* an index plus 1 */
	size_t count, size;
};

static uint32_t *slot_of(const struct site_set *set, const struct ppb_site *site)
{
	size_t at = mix(mix(site->returns, site->address), (uint64_t)site->mapping << 32 | site->pid);
	for (;; at++) {
		uint32_t *slot = &set->slots[at & (set->size - 1)];
		if (!*slot || !memcmp(&set->sites[*slot - 1], site, sizeof(*site)))
			return slot;
	}
}

static bool grow(struct site_set *set)
{
	set->size = set->size ? 2 * set->size : 1024;
	struct ppb_site *sites = realloc(set->sites, set->size / 2 * sizeof(*sites));
	if (!sites)
		return false;
	set->sites = sites;
	free(set->slots);
	set->slots = calloc(set->size, sizeof(*set->slots));
	for (size_t i = 0; set->slots && i < set->count; i++)
		*slot_of(set, &sites[i]) = i + 1;
	return set->slots;
}

/* The site's index, or -1 for want of memory. */
static int64_t intern(struct site_set *set, const struct ppb_site *site)
{
	if (2 * set->count >= set->size && !grow(set))
		return -1;
	uint32_t *slot = slot_of(set, site);
	if (!*slot) {
		set->sites[set->count++] = *site;
		*slot = set->count;
	}
	return *slot - 1;
}

/* Neighbouring chains share most of their callers, which spares searching the address space for them. */
struct recent {
	uint64_t word, context;
	int64_t state;
	int32_t site;
	bool returns, valid;
};

enum { RECENT = 4096 };

int64_t ppb_distinct_sites(const struct ppb_chains *chains, const int64_t *states,
			   const struct ppb_spaces *spaces, const uint32_t *pids, const bool *private,
			   int32_t *entries, int64_t *depths, struct ppb_site **sites)
{
	struct site_set set = { 0 };
	struct recent *recents = calloc(RECENT, sizeof(*recents));
	bool good = recents;
	for (int64_t row = 0; good && row < chains->count; row++) {
		const uint64_t *words = chains->words + chains->starts[row];
		const int32_t *first = entries;
		int64_t state = states[row];
		uint64_t context = 0;
		bool returns = false;
		for (int64_t i = 0, length = chains->lengths[row]; good && i < length; i++) {
			uint64_t word = words[i];
			if (word >= (uint64_t)PERF_CONTEXT_MAX) {
				context = word;
				returns = false;
				continue;
			}
			struct recent *recent = &recents[mix(state, word) % RECENT];
			if (!recent->valid || recent->word != word || recent->context != context ||
			    recent->state != state || recent->returns != returns) {
				struct ppb_site site = { word, PPB_SITE_NOWHERE, 0, returns && word };
				if (context ? context == (uint64_t)PERF_CONTEXT_KERNEL : word >> 63)
					site.mapping = PPB_SITE_KERNEL;
				else if (!context || context == (uint64_t)PERF_CONTEXT_USER)
					site.mapping = ppb_spaces_find(spaces, state, word - site.returns);
				if (site.mapping >= 0 && private[site.mapping])
					site.pid = pids[state];
				*recent = (struct recent){ word, context, state, intern(&set, &site), returns, true };
				good = recent->site >= 0;
			}
			*entries++ = recent->site;
			returns = true;
		}
		depths[row] = entries - first;
	}
	free(recents);
	free(set.slots);
	*sites = set.sites;
	return good ? (int64_t)set.count : -1;
}

int64_t ppb_expand_sites(const int32_t *entries, const int64_t *depths, int64_t rows,
			 const int32_t *first_frames, int32_t *frames, int64_t *lengths)
{
	int64_t total = 0;
	for (int64_t row = 0; row < rows; row++) {
		int64_t before = total;
		for (const int32_t *end = entries + depths[row]; entries < end; entries++) {
			int32_t first = first_frames[*entries], width = first_frames[*entries + 1] - first;
			for (int32_t i = 0; frames && i < width; i++)
				frames[total + i] = first + i;
			total += width;
		}
		lengths[row] = total - before;
	}
	return total;
}
