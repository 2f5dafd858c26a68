include $(top_srcdir)/build-aux/common.mk

if HAVE_CXX20
noinst_PROGRAMS = coroutines
endif
coroutines_SOURCES = coroutines.cpp
coroutines_LDADD = ../loops/squares.module.o $(EVGPU_LIBS) -lm
AM_CXXFLAGS = $(CXX20_FLAGS)
AM_LDFLAGS = -no-install
