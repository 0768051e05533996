# SPDX-License-Identifier: GPL-2.0
# Kbuild rules for Rust that need no Rust support in the kernel. Each crate, `core` included, is
# compiled to bitcode. LTO then leaves one object with only the reachable code.

# rustc would look for make's job server, which only recursive commands inherit.
rustc_environment := MAKEFLAGS= MFLAGS= RUSTC_BOOTSTRAP=1
rustc := $(rustc_environment) $(RUSTC)
linted_rustc := $(rustc_environment) RUST_MODFILE=ko2iblnd CLIPPY_CONF_DIR=$(ROOT)/build $(if $(CLIPPY),clippy-driver,$(RUSTC))
core_edition := $(if $(RUST_LIBRARY),$(shell sed -n 's/^edition = "\(.*\)"/\1/p' $(RUST_LIBRARY)/core/Cargo.toml))
include $(ROOT)/build/rust-flags.mk

quiet_cmd_target = TARGET  $@
      cmd_target = $(rustc) -Zunstable-options --print target-spec-json --target $(base_target_$(SRCARCH)) | \
	sed 's/"features": "/&$(subst $(space),,$(addsuffix $(comma),$(target_features)))/' >$@

targets += target.json
$(obj)/target.json: FORCE
	$(call if_changed,target)
$(obj)/libcore.rlib: $(obj)/target.json

# fixdep does not skip the comments that rustc writes.
compile_crate = $(crate_command) $< --target=$(obj)/target.json --sysroot=/dev/null -Zunstable-options \
	$(codegen_flags) -L $(obj) --out-dir $(obj) --emit=dep-info=$(depfile) $(1); sed -i '/env-dep:/d' $(depfile)

quiet_cmd_rlib = RUSTC   $@
      cmd_rlib = $(call compile_crate,--crate-type rlib -Clinker-plugin-lto --emit=link=$@)

# --emit=obj would give the object before LTO. cmd_objtool has a leading, a trailing or no ";".
quiet_cmd_rust_object = RUSTC   $@
      cmd_rust_object = $(call compile_crate,--crate-type staticlib -Clto=fat --emit=link=$@.a); \
	$(LD) -r -u init_module -o $@ $@.a $(if $(strip $(cmd_objtool)),; $(subst ;,,$(cmd_objtool)))

quiet_cmd_macros = RUSTC   $@
      cmd_macros = $(rustc) $< --edition=2021 --cap-lints=allow --crate-type proc-macro --extern proc_macro \
	--crate-name $(patsubst lib%.so,%,$(@F)) -o $@

# $(call crate_rule,output,command name,crate name,root source,crates that it uses,compiler and flags)
define crate_rule
targets += $(1)
$(obj)/$(1): private crate_command = $(6) --crate-name $(3) $(addprefix --extern ,$(5))
$(obj)/$(1): $(4) $(patsubst %,$(obj)/lib%.rlib,$(5)) FORCE
	$$(call if_changed_dep,$(2))
endef

own_crate_command = $(linted_rustc) --edition=2024 --cfg MODULE -Zcrate-attr=no_std \
	-Zcrate-attr='feature(arbitrary_self_types$(comma)used_with_arg)' $(lint_flags) $(KRUSTFLAGS)

# $(call crate,name,root source,crates that it uses,flags)
crate = $(call crate_rule,lib$(1).rlib,rlib,$(1),$(2),$(3),$$(own_crate_command) $(4))

# $(call external_crate,name,root source,crates that it uses,flags,edition): it is not linted.
external_crate = $(call crate_rule,lib$(1).rlib,rlib,$(1),$(2),$(3),$(rustc) --edition=$(or $(5),2021) --cap-lints=allow $(4))

# $(call root_crate,name,root source,crates that it uses): makes name.o.
# RHEL 8 would run objtool on a temporary file that only its C rule writes.
define root_crate
$(call crate_rule,$(1).o,rust_object,$(1),$(2),$(3),$$(own_crate_command))
$(obj)/$(1).o: private objtool_o = $$@
endef

# $(call macro_crate,name,root source)
define macro_crate
targets += lib$(1).so
$(obj)/lib$(1).so: $(2) FORCE
	$$(call if_changed,macros)
endef
