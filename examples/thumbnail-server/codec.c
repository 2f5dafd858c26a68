/* JPEG in and out with libjpeg, and CMYK to sRGB with Little CMS. Any thread: no state outlives a
 * call. libjpeg reports an error by a longjmp() to the public function, which cleans up. */
#include "codec.h"

#include "metadata.h"

#include <setjmp.h>
#include <stdio.h> /* before jpeglib.h, which needs it */
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>
#include <lcms2.h>

#include <jerror.h> /* after jpeglib.h, whose settings change its numbers */

#define UNDECODABLE "the JPEG cannot be decoded"

enum {
    MAX_SCANS = 500,        /* or a small progressive file can keep a worker for minutes */
    MAX_ICC_SEGMENTS = 256, /* one more than a profile may have */
    LAST_ZEROS = 4,         /* zero bytes that a picture's own data may end in */
    PIECE_BYTES = 16000     /* of output: with its header, an evbuffer's segment of 16 KiB */
};

struct errors {
    struct jpeg_error_mgr manager; /* first, for the casts */
    jmp_buf escape;
    struct refusal *refusal;
    int status; /* these two are for libjpeg's errors */
    const char *what;
};

struct decoder {
    struct jpeg_decompress_struct jpeg; /* likewise */
    struct errors errors;
    struct jpeg_progress_mgr progress;
    struct metadata *metadata;
    unsigned icc_segments;
    const atomic_bool *unwanted;
    cmsHTRANSFORM to_srgb;
    bool no_end_marker, scans_disordered;
    bool whole; /* every row is decoded, so nothing further on in the file can spoil it */
};

/* ---- Errors ---- */

static _Noreturn void refuse(struct errors *errors, int status, const char *what,
                             const char *detail)
{
    errors->refusal->status = status;
    snprintf(errors->refusal->cause, sizeof(errors->refusal->cause), "%s: %s", what, detail);
    longjmp(errors->escape, 1);
}

static _Noreturn void on_error(j_common_ptr jpeg)
{
    struct errors *errors = (struct errors *)jpeg->err;
    char message[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        refuse(errors, 503, "there is no room now", message);
    refuse(errors, errors->status, errors->what, message);
}

static struct jpeg_error_mgr *catch_errors(struct errors *errors, struct refusal *refusal,
                                           int status, const char *what)
{
    errors->refusal = refusal;
    errors->status = status;
    errors->what = what;
    jpeg_std_error(&errors->manager)->error_exit = on_error;
    return &errors->manager;
}

static _Noreturn void refuse_as_cut_off(struct decoder *decoder)
{
    decoder->whole = false;
    refuse(&decoder->errors, 400, UNDECODABLE, "Premature end of JPEG file");
}

/* libjpeg only warns about damage, and paints the rest grey. So each warning is a refusal, but for
 * those that cameras and editors cause, and that leave the picture whole. */
static void on_message(j_common_ptr jpeg, int level)
{
    struct decoder *decoder = (struct decoder *)jpeg;

    if (level >= 0) /* a trace */
        return;
    switch (jpeg->err->msg_code) {
    case JWRN_ADOBE_XFORM:
    case JWRN_BOGUS_ICC:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
        break;
    case JWRN_JPEG_EOF: /* libjpeg supplies the marker, and warns again if data is missing */
        decoder->no_end_marker = true;
        break;
    case JWRN_BOGUS_PROGRESSION: /* refused later, unless there are too many scans as well */
        decoder->scans_disordered = true;
        break;
    case JWRN_EXTRANEOUS_DATA: /* with no end marker: something else follows a cut */
        if (decoder->no_end_marker && jpeg->err->msg_parm.i[0] > LAST_ZEROS + 1)
            refuse_as_cut_off(decoder);
        break;
    default:
        if (decoder->no_end_marker && !decoder->whole)
            refuse_as_cut_off(decoder);
        if (!decoder->scans_disordered)
            on_error(jpeg);
    }
}

/* ---- The header ---- */

/* Lists it for jpeg_read_icc_profile(), which takes them in any order. */
static void save_icc_segment(j_decompress_ptr jpeg, const uint8_t *data, unsigned size)
{
    jpeg_saved_marker_ptr saved =
        jpeg->mem->alloc_small((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof(*saved));

    *saved =
        (struct jpeg_marker_struct){jpeg->marker_list, JPEG_APP0 + 2, size, size, (JOCTET *)data};
    jpeg->marker_list = saved;
}

/* In place of jpeg_save_markers(), which copies, and takes quadratic time for many segments. */
static boolean on_segment(j_decompress_ptr jpeg)
{
    static const char icc[] = "ICC_PROFILE";
    struct decoder *decoder = (struct decoder *)jpeg;
    const uint8_t *at = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t length = left < 2 ? SIZE_MAX : (size_t)at[0] << 8 | at[1]; /* these two bytes too */

    if (length > left)
        refuse_as_cut_off(decoder);
    length = length < 2 ? 2 : length;
    if (jpeg->unread_marker == JPEG_APP0 + 1)
        metadata_add(decoder->metadata, at + 2, length - 2);
    else if (length > 2 + sizeof(icc) && memcmp(at + 2, icc, sizeof(icc)) == 0 &&
             decoder->icc_segments++ < MAX_ICC_SEGMENTS)
        save_icc_segment(jpeg, at + 2, (unsigned)length - 2);
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

static void read_header(struct decoder *decoder, const struct photo *photo)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;

    jpeg->err->emit_message = on_message;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, photo->jpeg, photo->size);
    if (decoder->metadata) {
        jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_segment);
        jpeg_set_marker_processor(jpeg, JPEG_APP0 + 2, on_segment);
    }
    if (jpeg_read_header(jpeg, FALSE) != JPEG_HEADER_OK)
        refuse(&decoder->errors, 400, UNDECODABLE, "it holds no picture");
}

static bool inspect(struct decoder *decoder, struct photo *photo)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    unsigned size;

    if (setjmp(decoder->errors.escape))
        return false;
    read_header(decoder, photo);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        refuse(&decoder->errors, 415, "the JPEG is of unknown colours",
               "grey, YCbCr, RGB, CMYK and YCCK are supported");
    bool grey = jpeg->out_color_space == JCS_GRAYSCALE;
    photo->cmyk = jpeg->out_color_space == JCS_CMYK;
    photo->shape = (struct shape){jpeg->image_width, jpeg->image_height, grey ? 1 : 3};
    photo->orientation = decoder->metadata->orientation ? decoder->metadata->orientation : 1;
    const char *colour = photo->cmyk ? "CMYK" : "RGB ";
    if (jpeg_read_icc_profile(jpeg, &photo->profile, &size))
        photo->profile_size = metadata_profile_size(photo->profile, size, grey ? "GRAY" : colour);
    return true;
}

bool codec_inspect(struct photo *photo, struct refusal *refusal)
{
    struct metadata metadata = {0};
    struct decoder decoder = {.metadata = &metadata};

    decoder.jpeg.err = catch_errors(&decoder.errors, refusal, 400, UNDECODABLE);
    bool ok = inspect(&decoder, photo);
    jpeg_destroy_decompress(&decoder.jpeg);
    return ok;
}

/* ---- CMYK ----
 * A JPEG stores it as Photoshop does, with 255 for no ink. */

/* NULL if there is no profile, or Little CMS cannot use it. */
static cmsHTRANSFORM open_transform(const struct photo *photo)
{
    if (!photo->profile_size)
        return NULL;
    cmsHPROFILE inks = cmsOpenProfileFromMem(photo->profile, (cmsUInt32Number)photo->profile_size);
    cmsHPROFILE srgb = cmsCreate_sRGBProfile();
    cmsHTRANSFORM transform = NULL;

    if (inks && srgb)
        transform =
            cmsCreateTransform(inks, TYPE_CMYK_8_REV, srgb, TYPE_RGB_8, INTENT_PERCEPTUAL, 0);
    if (inks)
        cmsCloseProfile(inks);
    if (srgb)
        cmsCloseProfile(srgb);
    return transform;
}

static void convert_cmyk(cmsHTRANSFORM to_srgb, const uint8_t *cmyk, uint8_t *rgb, uint32_t count)
{
    if (to_srgb) {
        cmsDoTransform(to_srgb, cmyk, rgb, count);
        return;
    }
    for (uint32_t i = 0; i < count; i++, cmyk += 4)
        for (int channel = 0; channel < 3; channel++)
            *rgb++ = (uint8_t)((cmyk[channel] * cmyk[3] + 127) / 255);
}

/* ---- Decoding ---- */

static void on_progress(j_common_ptr jpeg)
{
    struct decoder *decoder = (struct decoder *)jpeg;

    if (decoder->jpeg.input_scan_number > MAX_SCANS)
        refuse(&decoder->errors, 400, UNDECODABLE, "it has more than 500 scans");
    if (*decoder->unwanted)
        refuse(&decoder->errors, 503, "the decoding was stopped", "nobody waits for it");
}

/* A cut between two scans draws no warning. Nor does one in arithmetic code, where missing bytes
 * stand for zeros. */
static bool has_every_scan(const struct jpeg_decompress_struct *jpeg)
{
    for (int c = 0; c < jpeg->num_components; c++) {
        if (!jpeg->comp_info[c].quant_table) /* its first scan sets that */
            return false;
        for (int i = 0; jpeg->coef_bits && i < DCTSIZE2; i++)
            if (jpeg->coef_bits[c][i] != 0)
                return false;
    }
    return !jpeg->arith_code;
}

static void read_rows(struct decoder *decoder, const struct photo *photo, uint8_t *pixels)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    uint32_t width = jpeg->output_width;
    JSAMPARRAY inks = NULL;

    if (photo->cmyk) {
        inks = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * width, 1);
        decoder->to_srgb = open_transform(photo);
    }
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *row = pixels + (size_t)jpeg->output_scanline * width * photo->shape.channels;

        jpeg_read_scanlines(jpeg, inks ? inks : &row, 1);
        if (inks)
            convert_cmyk(decoder->to_srgb, inks[0], row, width);
    }
}

static bool decode(struct decoder *decoder, const struct photo *photo, uint32_t reduction,
                   uint8_t *pixels)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;

    if (setjmp(decoder->errors.escape))
        return decoder->whole;
    read_header(decoder, photo);
    jpeg->progress = &decoder->progress;
    jpeg->scale_denom = reduction;
    jpeg_start_decompress(jpeg);
    read_rows(decoder, photo, pixels);
    if (decoder->scans_disordered)
        refuse(&decoder->errors, 400, UNDECODABLE, "its scans are missing or out of order");
    if (decoder->no_end_marker && !has_every_scan(jpeg))
        refuse_as_cut_off(decoder);
    decoder->whole = true;
    jpeg_finish_decompress(jpeg);
    return true;
}

/* Of the file's first size bytes. */
static bool decode_start(struct photo photo, size_t size, uint32_t reduction,
                         const atomic_bool *unwanted, uint8_t *pixels, struct refusal *refusal)
{
    struct decoder decoder = {.progress.progress_monitor = on_progress, .unwanted = unwanted};

    photo.size = size;
    decoder.jpeg.err = catch_errors(&decoder.errors, refusal, 400, UNDECODABLE);
    bool ok = decode(&decoder, &photo, reduction, pixels);
    jpeg_destroy_decompress(&decoder.jpeg);
    if (decoder.to_srgb)
        cmsDeleteTransform(decoder.to_srgb);
    return ok;
}

/* Zeros at a file's end stand for its end marker, or fill up a download that was cut off. They are
 * valid code, so libjpeg is given only a few. A flat picture's own data can end in more: it is
 * whole if it needs all but the marker's two bytes. */
bool codec_decode(const struct photo *photo, uint32_t reduction, const atomic_bool *unwanted,
                  uint8_t *pixels, struct refusal *refusal)
{
    size_t size = photo->size;
    struct refusal unused;

    while (size && !photo->jpeg[size - 1])
        size--;
    size = size + LAST_ZEROS < photo->size ? size + LAST_ZEROS : photo->size;
    return decode_start(*photo, size, reduction, unwanted, pixels, refusal) ||
           (size + 2 < photo->size &&
            !decode_start(*photo, photo->size - 3, reduction, unwanted, pixels, &unused) &&
            decode_start(*photo, photo->size - 2, reduction, unwanted, pixels, &unused));
}

/* ---- Encoding ---- */

/* The reply takes the memory of its own size, and gives it back as it is sent. */
struct output {
    struct jpeg_destination_mgr manager; /* first, for the casts */
    struct evbuffer *buffer;
    JOCTET piece[PIECE_BYTES];
};

static void start_piece(j_compress_ptr jpeg)
{
    jpeg->dest->next_output_byte = ((struct output *)jpeg->dest)->piece;
    jpeg->dest->free_in_buffer = PIECE_BYTES;
}

static void end_piece(j_compress_ptr jpeg)
{
    struct output *output = (struct output *)jpeg->dest;

    if (evbuffer_add(output->buffer, output->piece, PIECE_BYTES - jpeg->dest->free_in_buffer))
        ERREXIT(jpeg, JERR_OUT_OF_MEMORY);
}

static boolean on_full(j_compress_ptr jpeg)
{
    jpeg->dest->free_in_buffer = 0; /* libjpeg does not keep it up to date */
    end_piece(jpeg);
    start_piece(jpeg);
    return TRUE;
}

static bool encode(struct jpeg_compress_struct *jpeg, struct jpeg_destination_mgr *output,
                   const struct photo *photo, const uint8_t *pixels, struct shape shape,
                   int quality)
{
    if (setjmp(((struct errors *)jpeg->err)->escape))
        return false;
    jpeg_create_compress(jpeg);
    jpeg->dest = output;
    jpeg->image_width = shape.width;
    jpeg->image_height = shape.height;
    jpeg->input_components = (int)shape.channels;
    jpeg->in_color_space = shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    /* Halving the colour resolution shows in a picture this small. */
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(jpeg, TRUE);
    if (photo->profile_size && !photo->cmyk)
        jpeg_write_icc_profile(jpeg, photo->profile, (unsigned)photo->profile_size);
    while (jpeg->next_scanline < shape.height) {
        JSAMPROW row =
            (JSAMPROW)pixels + (size_t)jpeg->next_scanline * shape.width * shape.channels;

        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
    return true;
}

bool codec_encode(const struct photo *photo, const uint8_t *pixels, struct shape shape, int quality,
                  struct evbuffer *jpeg, struct refusal *refusal)
{
    struct errors errors;
    struct jpeg_compress_struct encoder = {
        .err = catch_errors(&errors, refusal, 500, "the thumbnail cannot be encoded")};
    struct output output = {{NULL, 0, start_piece, on_full, end_piece}, jpeg, {0}};
    bool ok = encode(&encoder, &output.manager, photo, pixels, shape, quality);

    jpeg_destroy_compress(&encoder);
    return ok;
}
