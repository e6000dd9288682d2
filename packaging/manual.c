/* Prints the man page, from the tables that the parser reads. Usage: manual VERSION DATE */
#include "base/memory.h"
#include "cli/flags.h"

#include <stdio.h>

static const char introduction[] =
    ".SH NAME\n"
    "rankscope \\- profile and inspect every rank of a distributed job\n"
    ".SH SYNOPSIS\n"
    ".B rankscope\n.I COMMAND\n.RI [ FLAGS ]\n.br\n"
    ".B rankscope\n.RI [ COMMAND ]\n.B \\-\\-help\n.br\n"
    ".B rankscope \\-\\-version\n"
    ".SH DESCRIPTION\n"
    "An agent on each host samples the Python, native and kernel stacks of a job's ranks,\n"
    "without stopping them, and sends them to one coordinator.\n"
    ".B rankscope run\n"
    "starts both around a command.\n"
    "The reading commands ask the live coordinator, or read its data folder once it has ended.\n";

static const char reference[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.BI RANKSCOPE_ FLAG\n"
    "Sets a flag, as RANKSCOPE_DATA does \\-\\-data.\nThe command line wins.\n"
    ".TP\n.B NO_COLOR\nTurns colour off.\n"
    ".SH FILES\n"
    ".TP\n.I ~/.config/rankscope/key\nThe mesh's key, created on first use.\n"
    ".TP\n.I ./rankscope\\-data\nA coordinator's store, or an agent's spool.\n"
    ".SH EXIT STATUS\n"
    ".B run\nexits as its command does.\nOtherwise:\n"
    ".TP\n0\nSuccess.\n"
    ".TP\n1\nFailure.\n"
    ".TP\n2\nMisuse.\n"
    ".TP\n3\nA partial answer: some ranks are missing from it.\n"
    ".TP\n4\n.B why\nfound a problem.\n"
    ".SH SEE ALSO\n"
    "The full manual is installed beside this page, in\n.IR share/doc/rankscope .\n";

/* One line of text in a font (R, B or I), which roff may neither obey nor prettify. */
static void print_line(char font, const char *text)
{
    printf("\\&\\f%c", font);
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else if (*text == '~')
            fputs("\\(ti", stdout);
        else
            putchar(*text);
    }
    puts("\\fR");
}

static void print_flag(const struct flag *flag)
{
    struct buffer term = {0};
    if (flag->letter)
        buffer_printf(&term, "-%c, ", flag->letter);
    buffer_printf(&term, "--%s", flag->name);
    if (flag->value)
        buffer_printf(&term, " %s", flag->value);
    puts(".TP");
    print_line('B', term.data);
    print_line('R', flag->help);
    if (flag->fallback) {
        buffer_truncate(&term, 0);
        buffer_printf(&term, "(default %s)", flag->fallback);
        print_line('R', term.data);
    }
    buffer_free(&term);
}

static void print_command(enum command command)
{
    const struct command_syntax *syntax = &command_syntax[command];
    char *usage = xasprintf("rankscope %s [FLAGS]%s%s", syntax->name, *syntax->operands ? " " : "",
                            syntax->operands);
    char *example = xasprintf("rankscope %s", syntax->example);
    printf(".SS %s\n", syntax->name);
    print_line('B', usage);
    puts(".PP");
    print_line('R', syntax->summary);
    for (size_t i = 0; i < flag_count; i++)
        if (flags[i].commands & BIT(command))
            print_flag(&flags[i]);
    puts(".PP\nExample:");
    print_line('B', example);
    free(usage);
    free(example);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: manual VERSION DATE\n", stderr);
        return 2;
    }
    printf(".TH RANKSCOPE 1 %s \"rankscope %s\"\n.nh\n", argv[2], argv[1]);
    fputs(introduction, stdout);
    puts(".SH COMMANDS");
    for (enum command command = 0; command < COMMANDS; command++)
        print_command(command);
    fputs(reference, stdout);
    return fflush(stdout) || ferror(stdout);
}
