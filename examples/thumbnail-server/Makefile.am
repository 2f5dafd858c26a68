include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += cpu_cost.py demo.py nginx.conf

KERNELS = resize.cu
resize_KERNEL_FLAGS = --opencl-shared --cpu=shrink_rows=shrink_rows_cpu \
	--cpu=shrink_columns=shrink_columns_cpu
include $(top_srcdir)/build-aux/kernels.mk

if HAVE_THUMBNAIL_SERVER
noinst_PROGRAMS = thumbnail-server
endif
thumbnail_server_SOURCES = codec.c codec.h metadata.c metadata.h resize.c resize.h resize_cpu.c \
	thumbnail.c upload.c upload.h
AM_CPPFLAGS += -I$(top_srcdir)/examples/server $(LIBEVENT_HTTP_CFLAGS) $(LIBJPEG_CFLAGS) \
	$(LIBEXIF_CFLAGS) $(LCMS_CFLAGS)
AM_CFLAGS += -ftree-vectorize
thumbnail_server_LDADD = ../server/libserver.la resize.module.o $(EVGPU_LIBS) $(LIBJPEG_LIBS) \
	$(LIBEXIF_LIBS) $(LCMS_LIBS) -lm
thumbnail_server_LDFLAGS = -no-install
