# SPDX-License-Identifier: GPL-2.0
# Kbuild rules that probe C headers and make crates of their declarations.

# Only the flags that decide what the headers mean; libclang refuses some of GCC's others.
bindgen_c_flags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) -include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -funsigned-char -fshort-wchar -fms-extensions -m64 -mfentry, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) $(KBUILD_CFLAGS_MODULE) $(ccflags-y)) \
	$(modname_flags) -O2 -w -fno-builtin -D__BINDGEN__ --target=$(shell $(CC) -dumpmachine)

bindgen_args = $(foreach arg,$(shell sed '/^[^-]/d' $(filter %.args,$^)),'$(arg)')

# bindgen misplaces some bit-fields, and its layout checks miss that. So its accessors are made
# private, and C functions read them instead.
hide_bit_fields := s/pub ((unsafe )?fn [^{;]*\{[^}]*_bitfield_[0-9])/\1/g
# A function cannot have the name of the macro that it wraps, except in Rust.
strip_helper_prefix := s/(fn|const) rust_helper_/\1 /g

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = bindgen $< $(bindgen_args) -o $@ \
	--wrap-static-fns-path $(@:_bindings.rs=_wrappers) \
	--wrap-static-fns-suffix __$(notdir $(@:_bindings.rs=)) \
	-- $(bindgen_c_flags) $(header_flags) -Wp,-MMD,$(depfile); \
	sed -i -z -E '$(hide_bit_fields); $(strip_helper_prefix)' $@

quiet_cmd_probe = PROBE   $@
      cmd_probe = $(ROOT)/build/probe $(<D) $(basename $@) $(depfile) $(CC) \
	$(filter-out -Wp%,$(c_flags)) $(header_flags)

# $(call bindings,name,directory with bindings.h and bindgen.args,C flags,leading C flags)
# Makes the crate name_sys, and name_wrappers.o for the inline functions that it declares.
define bindings
targets += $(1)_bindings.rs
$(1)_users := $(addprefix $(obj)/$(1)_,bindings.rs wrappers.o)
CFLAGS_$(1)_wrappers.o = $$(header_flags) -Wno-missing-prototypes -Wno-missing-declarations
$$($(1)_users): private NOSTDINC_FLAGS += $(4)
$$($(1)_users): private header_flags := $(3) $(if $(wildcard $(2)/probes),-include $(obj)/$(1)_probes.h)
$(obj)/$(1)_bindings.rs: $(2)/bindings.h $(2)/bindgen.args $(ROOT)/build/bindgen.args FORCE
	$$(call if_changed_dep,bindgen)
$(obj)/$(1)_wrappers.c: $(obj)/$(1)_bindings.rs ;
$(obj)/lib$(1)_sys.rlib: $(obj)/$(1)_bindings.rs
$(obj)/lib$(1)_sys.rlib: export BINDINGS := $(abspath $(obj)/$(1)_bindings.rs)
$(call external_crate,$(1)_sys,$(ROOT)/build/sys.rs,ffi)
$(if $(wildcard $(2)/probes),$(call probes,$(1),$(2)/probes,$(3),$(4)))
endef

# $(call probes,name,directory,C flags,leading C flags)
# Makes name_probes.h for the bindings, and name_probes.cfg for rustc.
define probes
targets += $(1)_probes.h
$(obj)/$(1)_probes.h: private NOSTDINC_FLAGS += $(4)
$(obj)/$(1)_probes.h: private header_flags := $(3)
$(obj)/$(1)_probes.h: $(2)/control.c $(wildcard $(2)/*) $(ROOT)/build/probe FORCE
	$$(call if_changed_dep,probe)
$(obj)/$(1)_bindings.rs: $(obj)/$(1)_probes.h
endef
