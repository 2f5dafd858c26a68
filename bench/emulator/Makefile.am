include $(top_srcdir)/build-aux/common.mk
KERNELS = forms.cu
forms_KERNEL_FLAGS = --no-cuda
include $(top_srcdir)/build-aux/kernels.mk

noinst_PROGRAMS = emulator-bench
emulator_bench_SOURCES = main.c
emulator_bench_LDADD = forms.module.o -lm

run: emulator-bench
	@./emulator-bench
.PHONY: run
