/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of strict_adapter.ko share. ../README.md describes the module. */
#ifndef STRICT_ADAPTER_H
#define STRICT_ADAPTER_H

#include <linux/kfifo.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* RHEL 8 lacks it. Only the first two arguments are read. */
#if defined(CONFIG_X86_64) && !defined(CONFIG_HAVE_FUNCTION_ARG_ACCESS_API)
#define regs_get_kernel_argument(regs, index) ((index) ? (regs)->si : (regs)->di)
#endif

#define PARAM(name, description) \
	static unsigned int name; \
	module_param(name, uint, 0644); \
	MODULE_PARM_DESC(name, description)

/* Write 0 to reset it. */
#define COUNTER(name, description) \
	atomic_t name; \
	module_param_named(name, name.counter, int, 0644); \
	MODULE_PARM_DESC(name, description)

#define BREACH_IF(condition, format, ...) \
	WARN_ONCE(condition, KBUILD_MODNAME ": contract breach: " format "\n", ##__VA_ARGS__)

/* How one provider differs from rxe. A number that is 0 keeps rxe's value. */
struct profile {
	const char *name;
	unsigned int max_send_sge;
	unsigned int max_fast_reg_pages;
	unsigned int max_mr;
	unsigned int command_delay_us;
	u64 page_size_cap;
	bool frees_send_slots_on_poll;
	bool delays_send_completions;
	bool requires_invalid_key;
	bool reads_empty_sg_list;
	bool flushes_in_software;
	bool cleans_cq;
	bool waits_for_rcu;
};

struct queued_wc {
	struct list_head node;
	struct ib_wc wc;
};

/* Follows rxe's own CQ in memory. */
struct strict_cq {
	struct ib_cq *cq;
	struct list_head node;
	/* Protects the fields below, and the strict_qp of every QP on this CQ. */
	spinlock_t lock;
	/* Lists of queued_wc: polled before rxe's, not yet visible, and polled after rxe's. */
	struct list_head ready, delayed, flushed;
	struct delayed_work release_work;
	unsigned int send_count;
	bool has_failed;
	/* Completions to repeat; unused while their qp is NULL. */
	struct ib_wc saved_send, saved_receive;
};

/* Follows rxe's own QP in memory. */
struct strict_qp {
	struct ib_qp *qp;
	/* Send requests posted, and those whose slots have been freed. */
	u32 head, tail, capacity;
	/* The value of head after each signalled request whose completion has not been polled. */
	DECLARE_KFIFO_PTR(signalled, u32);
	bool has_failed;
	/* A queued_wc for each request that was posted after the failure. */
	struct list_head unflushed;
	struct delayed_work flush_work;
};

extern struct ib_device_ops real;
extern struct profile profile;
extern atomic_t injected_count;

/* NULL for the CQs of programs and of the RDMA core, which keep rxe's behaviour. */
static inline struct strict_cq *get_strict_cq(struct ib_cq *cq)
{
	return cq->uobject || cq->wc ? NULL : (void *)cq + real.size_ib_cq;
}

static inline struct strict_qp *get_strict_qp(struct ib_qp *qp)
{
	if (qp->qp_type != IB_QPT_RC || qp->send_cq != qp->recv_cq || !get_strict_cq(qp->send_cq))
		return NULL;
	return (void *)qp + real.size_ib_qp;
}

/* command.c */
void run_command(void);
void override_command_ops(struct ib_device_ops *ops);

/* cq.c. A function that takes a strict_cq requires its lock. */
void queue_wc(struct list_head *list, const struct ib_wc *wc);
void free_wcs(struct list_head *list);
void raise_interrupt(struct ib_cq *cq);
void remove_qp_completions(struct strict_cq *cq, struct ib_qp *qp);
void override_cq_ops(struct ib_device_ops *ops);

/* repeat.c */
int append_repeated_wcs(struct strict_cq *cq, struct ib_wc *batch, int count, int capacity);
bool record_repost(struct strict_cq *cq, struct ib_qp *qp);

/* qp.c */
void record_completion(const struct ib_wc *wc);
void override_qp_ops(struct ib_device_ops *ops);

/* mr.c */
void validate_key(u32 key);
void invalidate_key(u32 key);
void override_mr_ops(struct ib_device_ops *ops);

/* mapping.c */
int register_mapping_probe(void);
void unregister_mapping_probe(void);

#endif
