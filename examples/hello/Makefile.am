include $(top_srcdir)/build-aux/common.mk
KERNELS = scale.cu
include $(top_srcdir)/build-aux/kernels.mk

noinst_PROGRAMS = hello
hello_SOURCES = hello.c
hello_LDADD = $(EVGPU_LIBS)
hello_LDFLAGS = -no-install
