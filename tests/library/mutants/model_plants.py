"""Faults that the random checks have to find by themselves: the model check, and the two of
progress. Together they show that each feature is really being judged there."""

from mutations import Plant, argument, call, condition, returns, store, value

CPU, CUDA = "model --chains 60000 cpu cpu", "model cuda cuda"
BIG = "model --big --chains 300 cpu cpu"
TURNS = "progress progress/no_ready_step_waits_for_an_idle_stream_or_worker_or_loses_its_turn"
CROWD = "progress progress/releases_and_batches_are_served_while_a_crowd_goes_on"


def plant(name, function, mutation, test=CPU):
    return Plant(f"random-{name}", function, mutation, test)


CLEARING = [
    plant("partial-write-clears-nothing", "choose_clearers", store("clears", False)),
    plant("reader-gets-no-fill", "choose_clearers", value("ACCESS_TRUSTS", 0)),
    plant("discard-keeps-bytes", "choose_clearers", value("ACCESS_STALES", 0)),
    plant("launch-taken-to-cover", "evg_use_part", condition("IN_PASSING", True, nth=0)),
    plant("failure-taken-to-clear", "evg_task_fail",
          argument("mark_change", 2, "@ | MARK_STALE")),
    plant("parts-start-clear", "evg_buf_partition", call("buf_mark", "@ & ~MARK_STALE")),
    plant("graph-scratch-kept", "list_fills", store("stale", False, having="scratch")),
    plant("graph-discard-kept", "list_fills", store("stale", False, having="ACCESS_DISCARDS")),
    plant("shareable-parts-stale", "clear_all_parts", returns()),
    plant("host-bytes-kept", "memory/pool/occupy", call("evg_dirt_clear")),
    plant("big-host-bytes-kept", "memory/wash/run", call("memset"), BIG),
    plant("host-discard-keeps-bytes", "steps/discard/add", call("buf_is_cleared", False)),
    plant("fills-give-way-to-each-other", "has_turn", argument("line_lets_pass", 1, "@ + 1")),
]

OVERLAPS = [
    plant("overlaps-unordered", "blocker_in_overlaps", returns("NULL")),
    plant("write-passes-overlap-s-read", "finds_blocker", call("can_follow", True)),
    plant("overlap-not-spoiled", "evg_overlaps_spoil", returns()),
    plant("overlap-not-mended", "evg_overlaps_mend", returns()),
    plant("half-covered-overlap-mended", "object/wraps/mend", condition("inside", True)),
    plant("new-wrap-starts-sound", "object/wraps/meet", call("spoil")),
    plant("lent-overlap-written", "is_lent", call("overlap_is", False)),
]

LIBRARY_STEPS = [
    plant("graph-never-captured", "evg_graph_replay", store("warm"), CUDA),
    plant("graph-captured-cold", "evg_graph_replay", condition("warm", True), CUDA),
    plant("graph-goes-on-after-failure", "evg_commands_run", condition("status", True)),
    plant("reason-lost", "evg_note_reason", call("evg_step_explain")),
    plant("label-lost", "evgpu_buf_set_label", returns()),
    plant("address-of-unwritten-memory", "check_written", returns(0)),
    plant("exposed-buffer-discarded", "evgpu_buf_address", store("flags")),
]

SEQUENCES = [
    plant("write-passes-group-s-read", "blocker_in_groups", returns("NULL")),
    plant("group-misses-a-write", "evg_part_unsettle", returns()),
    plant("spoiled-member-settled", "is_settled", value("MARK_SPOILED", 0)),
    plant("stale-member-settled", "is_settled", value("MARK_STALE", 0)),
    plant("leaver-forgotten", "evg_group_forget_leavers", condition("last_reader", False)),
    plant("range-as-busy-as-its-buffer", "is_busy", call("evg_part_in_use", True)),
    plant("range-never-busy", "is_busy", call("evg_part_in_use", False)),
    plant("range-discards-all", "evgpu_discard_range",
          call("add", "add(&title, buf, 0, buf->size)")),
    plant("kept-item-outlives-failure", "end_stay", condition("status", False)),
    plant("kept-item-keeps-its-cost", "evg_item_keep", store("cost", nth=-1)),
    plant("paused-item-batched", "evg_item_pause", store("moves", False)),
    plant("resumed-item-forgotten", "evg_item_pause", call("look_again")),
]

LOAD = [
    plant("woken-go-by-age", "evg_advance_woken",
          call("line_join", "list_append(&schedule->ready.list, &chain->ticket.link)"), TURNS),
    plant("releases-fall-behind", "op_keep_pace", condition("urgent", False), CROWD),
    plant("urgent-callbacks-only", "op_take_due", value("TURN_UNITS", "1u << 30"), CROWD),
    plant("item-lends-nothing", "batch/run/lend", returns(), CROWD),
]

PLANTS = CLEARING + OVERLAPS + LIBRARY_STEPS + SEQUENCES + LOAD
