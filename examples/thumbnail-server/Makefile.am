include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += demo.py nginx.conf

KERNELS = resize.cu
include $(top_srcdir)/examples/common/kernels.mk

if HAVE_THUMBNAIL_SERVER
noinst_PROGRAMS = thumbnail-server
endif
thumbnail_server_SOURCES = codec.c codec.h resize.c resize.h thumbnail.c
AM_CPPFLAGS += -I$(top_srcdir)/examples/server $(LIBEVENT_HTTP_CFLAGS) $(TURBOJPEG_CFLAGS) \
	$(LIBEXIF_CFLAGS)
thumbnail_server_LDADD = ../server/libserver.la $(EVGPU_LIBS) $(TURBOJPEG_LIBS) $(LIBEXIF_LIBS)
thumbnail_server_LDFLAGS = -no-install
