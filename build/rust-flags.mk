# SPDX-License-Identifier: GPL-2.0
# rustc gets the equivalent of each code generation flag that the kernel gives the C compiler.
# The flags are read rather than the configuration, whose names change between kernels.

# $(call translate_flag,C flag patterns,rustc flags)
translate_flag = $(if $(filter $(1),$(KBUILD_CFLAGS)),$(2))

rustc_options := $(if $(RUST_LIBRARY),$(shell $(rustc) -Chelp; $(rustc) -Zhelp))
# $(call if_rustc_has,option,flags,flags for an older rustc)
if_rustc_has = $(if $(filter $(1)=%,$(rustc_options)),$(2),$(3))

# Only a target specification can enable these LLVM features on every supported rustc.
retpoline_features := +retpoline-external-thunk +retpoline-indirect-branches +retpoline-indirect-calls
target_features = $(call translate_flag,-mindirect-branch=thunk-extern -mretpoline-external-thunk,$(retpoline_features)) \
	$(call translate_flag,-mharden-sls=all,+harden-sls-ijmp +harden-sls-ret)

base_target_x86 := x86_64-unknown-none
machine_flags_x86 = -Zplt=yes \
	$(call translate_flag,-mindirect-branch-cs-prefix,$(call if_rustc_has,indirect-branch-cs-prefix,-Zindirect-branch-cs-prefix)) \
	$(call translate_flag,-mfunction-return=thunk-extern,-Zfunction-return=thunk-extern) \
	$(call translate_flag,-fcf-protection=branch,-Zcf-protection=branch) \
	$(patsubst -f%,-Z%,$(filter -fpatchable-function-entry=%,$(KBUILD_CFLAGS)))

base_target_arm64 := aarch64-unknown-none-softfloat
machine_flags_arm64 = \
	$(call translate_flag,-mbranch-protection=%bti,-Zbranch-protection=bti$(comma)pac-ret) \
	$(call translate_flag,-mbranch-protection=pac-ret -mbranch-protection=pac-ret+leaf -msign-return-address=%l -msign-return-address=non-leaf,-Zbranch-protection=pac-ret) \
	$(call translate_flag,-ffixed-x18,-Zfixed-x18) \
	$(call translate_flag,-fsanitize=shadow-call-stack,-Zsanitizer=shadow-call-stack) \
	$(call translate_flag,-fasynchronous-unwind-tables,-Cforce-unwind-tables=y -Zuse-sync-unwind=n)

# Instrumented globals would keep the unused parts of `core` alive.
kasan_flags := -Zsanitizer=kernel-address -Zsanitizer-recover=kernel-address $(addprefix -Cllvm-args=-asan-, \
	globals=0 kernel-mem-intrinsic-prefix=$(if $(CONFIG_CC_HAS_KASAN_MEMINTRINSIC_PREFIX),1,0) \
	mapping-offset=$(or $(CONFIG_KASAN_SHADOW_OFFSET),$(KASAN_SHADOW_OFFSET)) stack=$(if $(CONFIG_KASAN_STACK),1,0) \
	instrumentation-with-call-threshold=$(if $(CONFIG_KASAN_INLINE),10000,0))

# Whatever the kernel's configuration, nothing may panic, so there are no overflow checks; numbers
# from outside are checked explicitly. v0 symbol names would be longer than objtool allows.
codegen_flags = -Cpanic=abort -Copt-level=3 -Coverflow-checks=n -Ccodegen-units=1 -Crelocation-model=static \
	-Csymbol-mangling-version=legacy -Cforce-unwind-tables=n -Zfunction-sections=n \
	$(call if_rustc_has,jump-tables,-Cjump-tables=n,-Zno-jump-tables) \
	$(call translate_flag,-fno-omit-frame-pointer,-Cforce-frame-pointers=y) \
	$(call translate_flag,-fsanitize=kcfi,-Zsanitizer=kcfi -Zsanitizer-cfi-normalize-integers -Zmerge-functions=disabled) \
	$(if $(CONFIG_DEBUG_INFO),-Cdebuginfo=line-tables-only) \
	$(if $(CONFIG_KASAN_GENERIC),$(kasan_flags)) \
	$(machine_flags_$(SRCARCH))

# The lints of the kernel's own Rust code.
lint_flags := -Astable_features -Aunused_features -Dnon_ascii_idents -Dunsafe_op_in_unsafe_fn \
	-Wmissing_docs -Wrust_2018_idioms -Wunreachable_pub $(addprefix -Wclippy::,all float_arithmetic \
	ignored_unit_patterns mut_mut needless_bitwise_bool no_mangle_with_rust_abi undocumented_unsafe_blocks \
	unnecessary_safety_comment unnecessary_safety_doc)
