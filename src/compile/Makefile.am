# evgpu-compile and its emulator. Nothing here is built, and the library uses none of it.
tooldir = $(pkgdatadir)/compile
dist_tool_SCRIPTS = evgpu-compile
nobase_dist_tool_DATA = build.py declarations.py describe.py forms.py image.py kernels.py lacks.py \
	lockstep.py machine.py objects.py opencl.py options.py preprocess.py programs.py rewrite.py \
	sides.py tokens.py \
	emulator/atomics.hpp emulator/barriers.hpp emulator/block.hpp emulator/context.hpp \
	emulator/cuda.hpp emulator/fibers.hpp emulator/intrinsics.hpp emulator/module.hpp \
	emulator/variables.hpp emulator/vectors.hpp emulator/toolkit/cooperative_groups.h \
	emulator/toolkit/cooperative_groups/reduce.h emulator/toolkit/cooperative_groups/scan.h \
	emulator/toolkit/cuda_bf16.h emulator/toolkit/cuda_fp16.h emulator/toolkit/math_constants.h \
	emulator/toolkit/narrow_floats.h

# Its own copy and a relative link, so that an installed tree can be moved.
toolincludedir = $(tooldir)/include/evgpu
toolinclude_DATA = ../../include/evgpu/evgpu.h

install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	ln -sfr '$(DESTDIR)$(tooldir)/evgpu-compile' '$(DESTDIR)$(bindir)/evgpu-compile'

uninstall-hook:
	rm -f '$(DESTDIR)$(bindir)/evgpu-compile'
