/* Jetties and the receive queues (JFR) that they need: making, importing and binding them. */
#include "parts.h"

static table jetties;

local_jetty *jetty_find(uint32_t id)
{
    return table_find(&jetties, id);
}

urma_jfr_t *sim_create_jfr(urma_context_t *ctx, urma_jfr_cfg_t *cfg)
{
    HOLD_LOCK();
    if (cfg->max_sge == 0 || cfg->flag.bs.token_policy > URMA_TOKEN_PLAIN_TEXT)
        return refuse(EINVAL);
    if (fault_strikes("urma_create_jfr"))
        return NULL;
    urma_jfr_t *jfr = object_create(JFR, sizeof *jfr, ctx);
    object_use(cfg->jfc, JFC, ctx);
    jfr->urma_ctx = ctx;
    jfr->jfr_cfg = *cfg;
    return jfr;
}

urma_status_t sim_delete_jfr(urma_jfr_t *jfr)
{
    HOLD_LOCK();
    object_check(jfr, JFR);
    if (fault_strikes("urma_delete_jfr"))
        return URMA_FAIL;
    object_release(jfr->jfr_cfg.jfc);
    object_destroy(jfr);
    return URMA_SUCCESS;
}

urma_jetty_t *sim_create_jetty(urma_context_t *ctx, urma_jetty_cfg_t *cfg)
{
    HOLD_LOCK();
    const urma_jfs_cfg_t *send = &cfg->jfs_cfg;
    if (send->trans_mode != URMA_TM_RC || send->flag.bs.error_suspend)
        return refuse(EOPNOTSUPP);
    if (send->priority > URMA_MAX_PRIORITY)
        return refuse(EINVAL);
    if (fault_strikes("urma_create_jetty"))
        return NULL;
    local_jetty *self = object_create(JETTY, sizeof *self, ctx);
    object_use(send->jfc, JFC, ctx);
    const urma_jfr_t *jfr = object_use(cfg->shared.jfr, JFR, ctx);
    self->device = device_of(ctx);
    self->token = token_under(jfr->jfr_cfg.flag.bs.token_policy, &jfr->jfr_cfg.token_value);
    self->api.urma_ctx = ctx;
    self->api.jetty_cfg = *cfg;
    self->api.jetty_id = (urma_jetty_id_t){
        .eid = device_eid(self->device), .uasid = this_process, .id = fabric_claim_jetty_id()};
    mw_list_init(&self->node);
    mw_list_init(&self->unreported);
    mw_list_init(&self->waiting);
    table_add(&jetties, &self->entry, self->api.jetty_id.id, self);
    return &self->api;
}

urma_status_t sim_delete_jetty(urma_jetty_t *jetty)
{
    HOLD_LOCK();
    local_jetty *self = object_check(jetty, JETTY);
    if (jetty->remote_jetty)
        return URMA_ENOPERM;
    if (!mw_list_empty(&self->unreported) && self->phase != MARKER_POLLED)
        misuse("a jetty with requests in flight must be drained before it is deleted");
    if (fault_strikes("urma_delete_jetty"))
        return URMA_FAIL;
    requests_discard(self);
    completions_discard(self);
    table_remove(&jetties, jetty->jetty_id.id);
    fabric->bound_to[jetty->jetty_id.id] = ID_FREE;
    object_release(jetty->jetty_cfg.shared.jfr);
    object_release(jetty->jetty_cfg.jfs_cfg.jfc);
    object_destroy(self);
    return URMA_SUCCESS;
}

/* Asks nothing of the peer: a wrong id or token shows only when a request fails. */
urma_target_jetty_t *sim_import_jetty(urma_context_t *ctx, urma_rjetty_t *remote,
                                      urma_token_t *token)
{
    HOLD_LOCK();
    unsigned policy = remote->flag.bs.token_policy;
    if (remote->type != URMA_JETTY || (policy != URMA_TOKEN_NONE && !token))
        return refuse(EINVAL);
    if (fault_strikes("urma_import_jetty"))
        return NULL;
    imported_jetty *self = object_create(IMPORTED_JETTY, sizeof *self, ctx);
    self->api = (urma_target_jetty_t){.urma_ctx = ctx,
                                      .id = remote->jetty_id,
                                      .trans_mode = remote->trans_mode,
                                      .flag = remote->flag};
    self->token = token_under(policy, token);
    return &self->api;
}

urma_status_t sim_unimport_jetty(urma_target_jetty_t *target)
{
    HOLD_LOCK();
    bool bound = object_in_use(object_check(target, IMPORTED_JETTY));
    if (bound || fault_strikes("urma_unimport_jetty"))
        return URMA_FAIL;
    object_destroy(target);
    return URMA_SUCCESS;
}

urma_status_t sim_bind_jetty(urma_jetty_t *jetty, urma_target_jetty_t *target)
{
    HOLD_LOCK();
    const local_jetty *self = object_check(jetty, JETTY);
    if (jetty->remote_jetty)
        return jetty->remote_jetty == target ? URMA_SUCCESS : URMA_EEXIST;
    if (object_in_use(object_check(target, IMPORTED_JETTY)))
        return URMA_EINVAL;
    if (fault_strikes("urma_bind_jetty"))
        return URMA_FAIL;
    jetty->remote_jetty = object_use(target, IMPORTED_JETTY, jetty->urma_ctx);
    if (self->phase == WORKING && target->id.id >= FIRST_JETTY_ID)
        fabric->bound_to[jetty->jetty_id.id] = target->id.id;
    return URMA_SUCCESS;
}

urma_status_t sim_unbind_jetty(urma_jetty_t *jetty)
{
    HOLD_LOCK();
    object_check(jetty, JETTY);
    if (!jetty->remote_jetty)
        return URMA_EINVAL;
    if (fault_strikes("urma_unbind_jetty"))
        return URMA_FAIL;
    object_release(jetty->remote_jetty);
    jetty->remote_jetty = NULL;
    fabric->bound_to[jetty->jetty_id.id] = UNBOUND;
    return URMA_SUCCESS;
}
