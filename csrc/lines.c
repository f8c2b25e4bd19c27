#include "lines.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "line_program.h"

enum { DEEPEST_SCOPE = 512 };

struct ppb_lines {
	Dwarf *own, *shared;
	Elf_Data *programs; /* .debug_line, or NULL */
};

struct search {
	const uint64_t *addresses;
	int64_t count;
	const char *folder;
	Dwarf_Files *files;
	struct ppb_fact *facts;
	int64_t used, room;
	bool failed;
};

static const char *name_of(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	size_t names;
	const char *name = NULL;

	if (!elf_getshdrstrndx(elf, &names) && gelf_getshdr(section, header))
		name = elf_strptr(elf, names, header->sh_name);
	return name ? name : "";
}

/* libdw reads and inflates every debug section as it opens a file. We never ask where variables are, nor for macros. */
static void hide_unused_sections(Elf *elf)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = name_of(elf, section, &header);

		if (!strncmp(name, ".debug_loc", 10) || !strncmp(name, ".debug_mac", 10) || !strncmp(name, ".debug_pub", 10)) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
		}
	}
}

/* Read, not mapped: a mapped file that someone rebuilds would kill us with SIGBUS. */
static Dwarf *read_dwarf(int fd)
{
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	hide_unused_sections(elf);
	Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	if (dwarf)
		elf_cntl(elf, ELF_C_FDDONE);
	else
		elf_end(elf);
	return dwarf;
}

static void end_dwarf(Dwarf *dwarf)
{
	Elf *elf = dwarf_getelf(dwarf);
	dwarf_end(dwarf);
	elf_end(elf);
}

/* libdw has read the section by now, and inflated it. */
static Elf_Data *line_programs(Elf *elf)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = name_of(elf, section, &header);
		if (!strcmp(name, ".debug_line") || !strcmp(name, ".zdebug_line"))
			return elf_getdata(section, NULL);
	}
	return NULL;
}

struct ppb_lines *ppb_lines_open(int fd, int shared_fd)
{
	elf_version(EV_CURRENT);
	struct ppb_lines *lines = calloc(1, sizeof(*lines));
	if (!lines || !(lines->own = read_dwarf(fd))) {
		free(lines);
		return NULL;
	}
	if (shared_fd >= 0 && (lines->shared = read_dwarf(shared_fd)))
		dwarf_setalt(lines->own, lines->shared);
	/* Given no shared file, libdw takes whichever has the right name, even one from another build. */
	if (dwarf_getalt(lines->own) != lines->shared) {
		ppb_lines_close(lines);
		return NULL;
	}
	lines->programs = line_programs(dwarf_getelf(lines->own));
	return lines;
}

void ppb_lines_close(struct ppb_lines *lines)
{
	end_dwarf(lines->own);
	end_dwarf(lines->shared);
	free(lines);
}

static void add(struct search *search, struct ppb_fact fact)
{
	if (search->used == search->room) {
		int64_t room = 2 * search->room + 256;
		struct ppb_fact *facts = realloc(search->facts, room * sizeof(*facts));
		if (!facts) {
			search->failed = true;
			return;
		}
		search->facts = facts;
		search->room = room;
	}
	fact.folder = search->folder;
	search->facts[search->used++] = fact;
}

static const char *text_of(Dwarf_Die *die, int name)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static bool number_of(Dwarf_Die *die, int name, Dwarf_Word *number)
{
	Dwarf_Attribute attribute;
	return !dwarf_formudata(dwarf_attr(die, name, &attribute), number);
}

static struct ppb_fact describe(struct search *search, Dwarf_Die *die, enum ppb_fact_kind kind, int64_t index)
{
	struct ppb_fact fact = { .index = index, .kind = kind };
	Dwarf_Word number;
	if (!(fact.name = text_of(die, DW_AT_linkage_name)) && !(fact.name = text_of(die, DW_AT_MIPS_linkage_name)))
		fact.name = text_of(die, DW_AT_name);
	if (number_of(die, DW_AT_call_file, &number))
		fact.file = dwarf_filesrc(search->files, number, NULL, NULL);
	if (number_of(die, DW_AT_call_line, &number))
		fact.line = number;
	return fact;
}

static int64_t first_from(const struct search *search, uint64_t address)
{
	int64_t low = 0, high = search->count;
	while (low < high) {
		int64_t middle = (low + high) / 2;
		if (search->addresses[middle] < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void add_covered(struct search *search, Dwarf_Die *die, enum ppb_fact_kind kind)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
		if (!start) /* code that the linker threw away */
			continue;
		for (int64_t i = first_from(search, start); i < search->count && search->addresses[i] < end; i++)
			add(search, describe(search, die, kind, i));
	}
}

static bool covers_any(const struct search *search, Dwarf_Die *die)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
		int64_t i = first_from(search, start);
		if (start && i < search->count && search->addresses[i] < end)
			return true;
	}
	return false;
}

static void add_lines(struct search *search, const Elf_Data *programs, Dwarf_Die *unit)
{
	Dwarf_Word offset;
	struct ppb_line_program program;
	if (!programs || !programs->d_buf || !number_of(unit, DW_AT_stmt_list, &offset) ||
	    dwarf_getsrcfiles(unit, &search->files, NULL) ||
	    !ppb_line_program_open(&program, programs->d_buf, programs->d_size, offset))
		return;
	for (struct ppb_line_span span; ppb_line_program_next(&program, &span);) {
		int64_t i = first_from(search, span.start);
		for (; i < search->count && search->addresses[i] < span.end; i++) {
			const char *file = dwarf_filesrc(search->files, span.file, NULL, NULL);
			add(search, (struct ppb_fact){ .index = i, .kind = PPB_FACT_LINE, .line = span.line, .file = file });
		}
	}
}

static void walk(struct search *search, Dwarf_Die *parent, int depth, bool covered)
{
	Dwarf_Die die;
	if (depth > DEEPEST_SCOPE || dwarf_child(parent, &die))
		return;
	do {
		int tag = dwarf_tag(&die);
		int64_t before = search->used;
		bool inside = covered;
		if (tag == DW_TAG_subprogram) {
			add_covered(search, &die, PPB_FACT_FUNCTION);
			inside = search->used > before;
		} else if (tag == DW_TAG_inlined_subroutine) {
			if (!covered)
				continue;
			add_covered(search, &die, PPB_FACT_INLINE);
		}
		/* A function that covers nothing may still hold a nested function or a lambda that does. */
		walk(search, &die, depth + 1, inside);
	} while (!dwarf_siblingof(&die, &die));
}

int64_t ppb_lines_find(struct ppb_lines *lines, const uint64_t *addresses, int64_t count,
		       struct ppb_fact **facts)
{
	struct search search = { .addresses = addresses, .count = count };
	Dwarf_CU *unit = NULL;
	Dwarf_Die die;
	/* Units are asked for their own ranges, as clang writes no .debug_aranges. */
	while (!dwarf_get_units(lines->own, unit, &unit, NULL, NULL, &die, NULL)) {
		if (!die.addr || !covers_any(&search, &die))
			continue;
		search.folder = text_of(&die, DW_AT_comp_dir);
		add_lines(&search, lines->programs, &die);
		uint8_t kind;
		Dwarf_Die split; /* -gsplit-dwarf leaves the functions in a .dwo file, which libdw finds */
		if (!dwarf_cu_info(unit, NULL, &kind, NULL, &split, NULL, NULL, NULL) && kind == DW_UT_skeleton) {
			if (split.addr)
				die = split;
			else
				add(&search, (struct ppb_fact){ .kind = PPB_FACT_NO_SPLIT });
		}
		if (dwarf_getsrcfiles(&die, &search.files, NULL))
			search.files = NULL;
		walk(&search, &die, 0, false);
	}
	*facts = search.facts;
	return search.failed ? -1 : search.used;
}
