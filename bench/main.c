/* evgpu-bench: evgpu under load, beside its peers. docs/benchmarking.md is its manual. */
#include "commands/commands.h"

int main(int argc, char **argv)
{
    return command_main(argc, argv);
}
