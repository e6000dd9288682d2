#include "base/file.h"
#include "base/text.h"
#include "probe/native/demangle.h"
#include "probe/native/eh_frame.h"
#include "probe/native/elf_image.h"
#include "probe/native/module.h"
#include "probe/process/maps.h"
#include "probe/python/lines.h"
#include "tests/unit/unit.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct mapping *own_mapping(struct maps *maps, const char *prefix)
{
    assert_int_equal(maps_read(getpid(), maps), 0);
    for (size_t i = 0; i < maps->mappings.count; i++)
        if (text_starts_with(basename(maps->mappings.items[i].path), prefix))
            return &maps->mappings.items[i];
    abort();
}

static void assert_same_rule(const struct cfi_row *row, Dwarf_Frame *theirs, int reg)
{
    Dwarf_Op memory[3], *ops;
    size_t count;
    assert_int_equal(dwarf_frame_register(theirs, reg, memory, &ops, &count), 0);
    bool at_offset =
        count == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst;
    if (at_offset || (row->registers[reg].how == CFI_AT_OFFSET && row->registers[reg].value)) {
        assert_int_equal(row->registers[reg].how, CFI_AT_OFFSET);
        assert_int_equal((int64_t)row->registers[reg].value, ops[1].number);
    }
}

static void assert_common_form_steps_alike(const struct cfi_row *row, uint64_t *seed)
{
    uint64_t words[64];
    for (size_t i = 0; i < LENGTH(words); i++)
        words[i] = random_next(seed);
    struct stack_copy stack = {4096, (const uint8_t *)words, sizeof(words)};
    struct registers quick = {.known = (uint32_t)random_next(seed) | BIT(CPU_SP)};
    for (size_t i = 0; i < CPU_REGISTERS; i++)
        quick.values[i] = stack.base - 16 + random_below(seed, sizeof(words));
    struct registers plain = quick;
    uint64_t cfa = cfi_common_cfa(&row->common, &stack, cfi_pointers_of(&quick));
    if (!cfa)
        return;
    struct cfi_pointers pointers =
        cfi_common_step_pointers(&row->common, cfa, &stack, cfi_pointers_of(&quick));
    cfi_common_step(&row->common, cfa, &stack, &quick);
    assert_true(cfi_step(row, &stack, &plain));
    assert_int_equal(pointers.sp, cfi_pointers_of(&plain).sp);
    assert_int_equal(pointers.fp, cfi_pointers_of(&plain).fp);
    assert_int_equal(quick.known, plain.known);
    assert_memory_equal(quick.values, plain.values, sizeof(plain.values));
}

TEST(rows_equal_those_of_libdw_throughout_libc)
{
    struct maps maps;
    const struct mapping *libc = own_mapping(&maps, "libc.so");
    struct elf_file file;
    uint64_t bias, seed = 1, compared = 0;
    assert_int_equal(mapping_open(getpid(), libc, &file, &bias, NULL), 0);
    Elf *elf = elf_begin(file.fd, ELF_C_READ, NULL);
    Dwarf_CFI *oracle = dwarf_getcfi_elf(elf);
    struct eh_frame frames = {0};
    for (int i = 0; i < 20000; i++) {
        uint64_t address = libc->start - bias + random_below(&seed, libc->end - libc->start);
        struct cfi_program program;
        struct cfi_row row;
        Dwarf_Frame *theirs;
        bool found = eh_frame_find(&frames, &file, address, &program);
        assert_int_equal(found, dwarf_cfi_addrframe(oracle, address, &theirs) == 0);
        if (!found)
            continue;
        struct address_range range;
        assert_true(cfi_row_at(&program, address, &row, &range));
        Dwarf_Addr start, end;
        dwarf_frame_info(theirs, &start, &end, NULL);
        assert_true(range.start >= start && range.start <= address);
        assert_true(range.end == end && address < end);
        Dwarf_Op *cfa;
        size_t count;
        assert_int_equal(dwarf_frame_cfa(theirs, &cfa, &count), 0);
        assert_int_equal(row.cfa.how == CFI_IN_REGISTER, count == 1 && cfa->atom == DW_OP_bregx);
        if (row.cfa.how == CFI_IN_REGISTER) {
            assert_int_equal(row.cfa.reg, cfa->number);
            assert_int_equal((int64_t)row.cfa.value, cfa->number2);
        }
        for (int reg = 0; reg < CPU_REGISTERS; reg++)
            assert_same_rule(&row, theirs, reg);
        assert_common_form_steps_alike(&row, &seed);
        free(theirs);
        compared++;
    }
    assert_true(compared > 15000);
    eh_frame_free(&frames);
    dwarf_cfi_end(oracle);
    elf_end(elf);
    elf_file_close(&file);
    maps_free(&maps);
}

TEST(a_library_is_named_and_unwound_from_memory_alone)
{
    struct maps maps;
    const struct mapping *library = own_mapping(&maps, "libcmocka");
    struct elf_file file, debug = {.fd = -1};
    assert_int_equal(elf_file_open(&file, elf_image_copy(getpid(), library->base), "", NULL), 0);
    struct modules modules = {0};
    struct module *module = modules_adopt(&modules, &file, &debug, library->path, false);
    struct site site = module_site(module, (uintptr_t)_assert_true - library->base + 1);
    assert_string_equal(site.frame->name, "_assert_true");
    assert_non_null(site.row);
    modules_free(&modules);
    maps_free(&maps);
}

static struct module *open_libc(struct modules *modules, struct maps *maps, uint64_t *start,
                                uint64_t *size)
{
    const struct mapping *libc = own_mapping(maps, "libc.so");
    struct elf_file file, debug = {.fd = -1};
    uint64_t bias;
    assert_int_equal(mapping_open(getpid(), libc, &file, &bias, NULL), 0);
    *start = libc->start - bias;
    *size = libc->end - libc->start;
    struct module *module = modules_adopt(modules, &file, &debug, libc->path, false);
    maps_free(maps);
    return module;
}

TEST(a_site_does_not_depend_on_what_was_looked_up_before)
{
    struct maps maps;
    struct modules rising = {0}, falling = {0};
    uint64_t start, size;
    struct module *first = open_libc(&rising, &maps, &start, &size);
    struct module *second = open_libc(&falling, &maps, &start, &size);
    for (uint64_t at = start + size; at > start; at--)
        module_site(second, at);
    for (uint64_t at = start + 1; at < start + size; at++) {
        struct site a = module_site(first, at), b = module_site(second, at);
        assert_true(a.frame->id == b.frame->id && !a.row == !b.row);
        assert_true(!a.row || !b.row || memcmp(a.row, b.row, sizeof(*a.row)) == 0);
    }
    modules_free(&rising);
    modules_free(&falling);
}

/* Looks addresses up and steps from them. Returns how many had a row. */
static size_t exercise(struct elf_file *file, uint64_t size, uint64_t *seed)
{
    struct modules modules = {0};
    struct elf_file debug = {.fd = -1};
    struct module *module = modules_adopt(&modules, file, &debug, "lib.so", false);
    uint8_t bytes[256] = {1};
    size_t rows = 0;
    for (int i = 0; i < 100; i++) {
        uint64_t address = random_below(seed, size), target;
        struct site site = module_site(module, address);
        assert_true(strlen(site.frame->name) > 0);
        struct registers registers = {.values[CPU_SP] = 8, .known = ~0u};
        rows += site.row &&
                cfi_step(site.row, &(struct stack_copy){0, bytes, sizeof(bytes)}, &registers);
        module_call_before(module, address, &target);
    }
    modules_free(&modules);
    return rows;
}

TEST(a_corrupt_file_is_refused_or_read_safely)
{
    struct maps maps;
    struct buffer good = {0};
    assert_int_equal(file_read(&good, 16 * MIB, "%s", own_mapping(&maps, "libcmocka")->path), 0);
    size_t refused = 0, rows = 0;
    for (uint64_t seed = 0, round = 0; round < 600; round++) {
        char *bytes = xmemdup(good.data, good.size);
        size_t span = round % 3 == 0 ? 256 : good.size;
        for (size_t i = random_below(&seed, span / 20); i; i--)
            bytes[random_below(&seed, span)] = (char)random_next(&seed);
        int fd = memfd_create("corrupt", 0);
        file_write_fd(fd, bytes, round % 7 ? good.size : random_below(&seed, good.size));
        free(bytes);
        struct elf_file file;
        struct error err;
        if (elf_file_open(&file, fd, "lib.so", &err) == 0)
            rows += exercise(&file, good.size, &seed);
        else
            refused += text_starts_with(err.message, "lib.so is not a valid ELF file: ");
    }
    assert_true(refused > 10 && rows > 1000);
    buffer_free(&good);
    maps_free(&maps);
}

TEST(symbols_read_as_programmers_wrote_them)
{
    const char *cases[][2] = {
        {"_ZN4c10d7Reducer17finalize_backwardEv.cold", "c10d::Reducer::finalize_backward"},
        {"_PyEval_EvalFrameDefault.lto_priv.0", "_PyEval_EvalFrameDefault"},
        {"pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"},
        {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
        {"_ZN3c1012function_refI?", "c10::function_ref::..."},
        {"_ZN99short", "_ZN99short"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct buffer name = {0};
        char *symbol = xstrdup(cases[i][0]);
        demangle(symbol, &name);
        assert_string_equal(name.data, cases[i][1]);
        free(symbol);
        buffer_free(&name);
    }
}

TEST(any_bytes_give_a_line_that_is_not_negative)
{
    uint8_t table[64];
    for (uint64_t seed = 0, round = 0; round < 30000; round++) {
        for (size_t i = 0; i < sizeof(table); i++)
            table[i] = (uint8_t)random_next(&seed);
        struct cursor in = cursor_over(table, random_below(&seed, sizeof(table)));
        int32_t first = (int32_t)random_next(&seed), position = (int32_t)random_next(&seed);
        assert_true(python_line_at(9 + round % 3, in, first, position) >= 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_equal_those_of_libdw_throughout_libc),
        cmocka_unit_test(a_library_is_named_and_unwound_from_memory_alone),
        cmocka_unit_test(a_site_does_not_depend_on_what_was_looked_up_before),
        cmocka_unit_test(a_corrupt_file_is_refused_or_read_safely),
        cmocka_unit_test(symbols_read_as_programmers_wrote_them),
        cmocka_unit_test(any_bytes_give_a_line_that_is_not_negative),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
