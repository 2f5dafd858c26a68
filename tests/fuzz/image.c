/* The length check on CUDA images: one that it lets through claims no byte past its end. */
#include "fuzz.h"

#include "backend/cuda/image.h"

#include <elf.h>
#include <string.h>

static const uint8_t fatbin[24] = {0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 8};

static uint64_t extent_of(const uint8_t *input, size_t size)
{
    return evg_cuda_image_extent(memcpy(at_page_end(0, size), input, size), size);
}

static bool inside(uint64_t offset, uint64_t length, size_t size)
{
    return offset <= size && length <= size - offset;
}

static bool fatbin_fits(const uint8_t *input, size_t size)
{
    uint16_t header;
    uint64_t body;

    if (size < 16)
        return false;
    memcpy(&header, input + 6, sizeof header);
    memcpy(&body, input + 8, sizeof body);
    return inside(header < 16 ? 16 : header, body, size);
}

static bool cubin_fits(const uint8_t *input, size_t size)
{
    Elf64_Ehdr header;
    Elf64_Shdr section;

    if (size < sizeof header)
        return false;
    memcpy(&header, input, sizeof header);
    uint64_t stride = header.e_shentsize < sizeof section ? sizeof section : header.e_shentsize;
    if (!inside(header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, size) ||
        !inside(header.e_shoff, header.e_shnum * stride, size))
        return false;
    for (uint64_t i = 0; i < header.e_shnum; i++) {
        memcpy(&section, input + header.e_shoff + i * stride, sizeof section);
        if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC &&
            !inside(section.sh_offset, section.sh_size, size))
            return false;
    }
    return true;
}

static int check(const uint8_t *input, size_t size)
{
    uint64_t extent = extent_of(input, size);
    bool is_fatbin = size >= 4 && memcmp(input, fatbin, 4) == 0;
    bool is_cubin = size >= SELFMAG && memcmp(input, ELFMAG, SELFMAG) == 0;

    if (!is_fatbin && !is_cubin) {
        CHECK(extent == size);
        return false;
    }
    CHECK((extent <= size) == (is_fatbin ? fatbin_fits(input, size) : cubin_fits(input, size)));
    if (extent <= size && extent > 4)
        CHECK(extent_of(input, extent - 1) > extent - 1); /* cut off by one byte */
    return extent <= size;
}

static struct sample sample(size_t index)
{
    static const struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[2];
        char text[16];
    } cubin = {{.e_ident = ELFMAG, .e_shoff = 64, .e_shentsize = 64, .e_shnum = 2},
               {{.sh_type = SHT_NOBITS, .sh_size = 4096},
                {.sh_type = SHT_PROGBITS, .sh_offset = 192, .sh_size = 16}},
               ""};
    const struct sample samples[] = {
        {&cubin, sizeof cubin}, {fatbin, sizeof fatbin}, TEXT_SAMPLE(".version 8.0\n"), {0}};

    return samples[index];
}

const struct target image_target = {"cuda-image", check, sample, 1};
