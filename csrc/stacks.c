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

int64_t ppb_distinct_sites(const struct ppb_chains *chains, const int64_t *states,
			   const struct ppb_spaces *spaces, const uint32_t *pids, const bool *private,
			   int32_t *entries, int64_t *depths, struct ppb_site **sites)
{
	struct site_set set = { 0 };
	int64_t result = -1;
	for (int64_t row = 0; row < chains->count; row++) {
		uint64_t context = 0;
		bool returns = false;
		depths[row] = 0;
		for (int64_t i = 0; i < chains->lengths[row]; i++) {
			uint64_t word = chains->words[chains->starts[row] + i];
			if (word >= (uint64_t)PERF_CONTEXT_MAX) {
				context = word;
				returns = false;
				continue;
			}
			struct ppb_site site = { word, PPB_SITE_NOWHERE, 0, returns && word };
			if (context ? context == (uint64_t)PERF_CONTEXT_KERNEL : word >> 63)
				site.mapping = PPB_SITE_KERNEL;
			else if (!context || context == (uint64_t)PERF_CONTEXT_USER)
				site.mapping = ppb_spaces_find(spaces, states[row], word - site.returns);
			if (site.mapping >= 0 && private[site.mapping])
				site.pid = pids[states[row]];
			if (2 * set.count >= set.size && !grow(&set))
				goto out;
			uint32_t *slot = slot_of(&set, &site);
			if (!*slot) {
				set.sites[set.count++] = site;
				*slot = set.count;
			}
			*entries++ = *slot - 1;
			depths[row]++;
			returns = true;
		}
	}
	result = set.count;
out:
	free(set.slots);
	*sites = set.sites;
	return result;
}
