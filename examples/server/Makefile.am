include $(top_srcdir)/build-aux/common.mk

if HAVE_LIBEVENT_HTTP
noinst_LTLIBRARIES = libserver.la
endif
libserver_la_SOURCES = clock.h connection.h framing.c framing.h health.c health.h http.c http.h \
	line.c line.h listener.c listener.h loop.c loop.h metrics.c metrics.h options.c options.h \
	receiving.c replying.c request.c request.h server.c server.h
AM_CPPFLAGS += $(LIBEVENT_HTTP_CFLAGS)
libserver_la_LIBADD = $(LIBEVENT_HTTP_LIBS)
libserver_la_LDFLAGS = -static
