"""Faults that show one request another's bytes, or let overload or a stall stop the rest."""

from mutations import Plant, argument, call, condition, returns, store, value

ANY_USE = "cleared/a_small_device_buffer_whatever_its_origin_and_first_use"
HOST = "cpu cleared/a_host_buffer_of_any_size_at_once_whoever_had_its_memory"

CLEARING = [
    Plant("first-write-clears-nothing", "evg_task_clear", returns("BE_OK"), f"standin {ANY_USE}"),
    Plant("first-read-gets-no-fill", "needs_own_fill", returns("false"), f"cpu {ANY_USE}"),
    Plant("discard-leaves-the-bytes", "choose_clearers", value("ACCESS_STALES", 0),
          f"cpu {ANY_USE}"),
    Plant("skipped-write-counts-as-clearing", "evg_task_fail",
          argument("mark_change", 2, "@ | MARK_STALE"),
          "cpu cleared/by_a_write_that_mends_what_a_cancelled_one_left"),
    Plant("reader-counts-on-a-write-of-nothing", "evg_plan_clearing",
          call("may_be_stale", "false"), "cpu cleared/for_a_reader_behind_a_launch_with_no_blocks"),
    Plant("graph-gets-no-fills", "list_fills", returns("0"),
          "standin cleared/a_graph_s_scratch_and_discards_in_each_run"),
    Plant("shared-parts-left-stale", "clear_all_parts", returns(),
          "cpu cleared/what_an_import_shows_of_a_buffer_that_was_written_in_part"),
    Plant("covered-memory-cleared", "evg_use_part", value("ACCESS_COVERS", 0),
          "cuda clearing/costs_an_upload_launch_and_download_in_place_no_call"),
    Plant("host-memory-not-cleared", "memory/pool/occupy", call("evg_dirt_clear"), HOST),
    Plant("washer-clears-nothing", "memory/wash/run", call("memset"), HOST),
    Plant("recalled-block-counts-as-washed", "memory/wash/skip", call("evg_dirt_add"),
          "cpu cleared/a_host_buffer_whose_memory_the_worker_did_not_get_to"),
    Plant("loop-clears-big-buffers", "is_worth_washing", returns("false"),
          "cpu cleared/a_big_host_buffer_by_a_worker_and_a_small_one_by_the_loop"),
    Plant("host-discard-leaves-the-bytes", "steps/discard/add", call("buf_is_cleared", "false"),
          "cpu cleared/a_host_buffer_by_a_discard_in_its_turn"),
]

OVERLAPS = [
    Plant("overlaps-not-ordered", "blocker_in_overlaps", returns("NULL"),
          "cpu overlaps/a_read_waits_for_a_write_and_one_of_the_neighbours_does_not"),
    Plant("write-passes-an-overlap-s-reader", "finds_blocker", call("can_follow", "true"),
          "cpu overlaps/a_write_waits_for_reads_and_writes_but_reads_share"),
    Plant("overlaps-not-spoiled", "evg_overlaps_spoil", returns(),
          "cpu overlaps/a_skipped_write_spoils_them_and_a_whole_one_mends_those_inside"),
    Plant("pool-s-bytes-not-listed", "evg_wraps_add", call("insert_slab_under"),
          "cpu overlaps/a_wrap_of_a_pool_s_bytes_waits_for_their_buffer"),
    Plant("slab-not-found", "slab_set_find", returns("NULL"),
          "cpu overlaps/a_wrap_finds_a_later_buffer_in_another_device_s_pool"),
    Plant("exposed-bytes-not-listed", "evgpu_buf_address", call("evg_wraps_add"),
          "cpu overlaps/a_pool_s_buffer_waits_for_a_wrap_of_its_bytes_and_is_spoiled_with_it"),
    Plant("earlier-writes-not-counted", "flag_overlap", condition("active", False),
          "cpu overlaps/a_wrap_of_a_pool_s_bytes_waits_for_their_buffer"),
    Plant("old-version-spoils-a-wrap", "end_write", condition("current", True),
          "cpu overlaps/a_write_to_the_memory_that_a_discard_left_behind_concerns_no_wrap"),
    Plant("copy-onto-its-own-source", "may_share_bytes", value("BUF_OVERLAPS", 0),
          "cpu overlaps/a_copy_between_two_is_refused_where_it_would_overwrite_its_source"),
]

OVERLOAD = [
    Plant("late-chain-keeps-its-stream", "evg_holds_back", returns("false"),
          "cpu overload/a_chain_that_would_be_late_gets_a_stream_only_when_no_other_wants_it"),
    Plant("late-chain-keeps-its-worker", "next_job", call("clock_now", 0, nth=1),
          "cpu overload/and_a_worker_likewise"),
    Plant("late-copy-keeps-its-turn", "has_turned_late", returns("false"),
          "standin overload/"
          "a_copy_whose_chain_would_be_late_lets_a_younger_one_have_the_staging_memory"),
    Plant("needed-chain-passed-over", "sched/park", store("needed"),
          "cpu overload/a_chain_keeps_its_turn_if_it_gets_more_time_or_another_waits_for_it"),
    Plant("arrival-goes-before-its-timeout", "evg_note_overload", returns(),
          "cpu overload/"
          "once_one_has_timed_out_a_busy_stream_takes_none_that_would_be_late_behind_it"),
    Plant("oldest-late-chain-first", "rank_late", returns("rank_on_time(rank) | RANK_LATE"),
          "cpu overload/of_chains_that_would_all_be_late_the_youngest_goes_first"),
    Plant("new-key-has-no-time", "evg_waiting_learn", call("evg_estimate_learn", nth=1),
          "cpu overload/a_key_that_has_never_run_is_taken_to_be_as_slow_as_the_others"),
    Plant("one-timeout-shrinks-all", "shrink", condition("timed_count", "queue->patience"),
          "cpu overload/one_item_s_timeout_does_not_shrink_the_batches_of_those_that_have_none"),
    Plant("deserted-batch-keeps-its-slot", "evg_chain_desert", call("evg_op_cancel"),
          "cpu deserted/a_batch_is_cancelled_in_an_async_step_when_its_last_item_leaves"),
    Plant("deserted-batch-starts-to-wait", "evg_chain_desert", store("deserted"),
          "cpu deserted/a_batch_runs_on_as_far_as_an_async_step_and_does_not_start_that"),
]

STARVING = [
    Plant("releases-fall-behind", "evg_buf_destroy",
          call("op_keep_pace", "op_make_due(&gpu->loop, &buf->release)"),
          "cpu starving/releases_keep_pace_with_a_flood_of_urgent_requests"),
    Plant("only-urgent-callbacks", "op_take_due", value("TURN_UNITS", "1u << 30"),
          "cpu starving/ordinary_callbacks_and_batches_get_a_turn_in_it"),
    Plant("item-lends-nothing", "batch/run/lend", returns(),
          "cpu lending/goes_from_an_item_that_waits_for_a_slot_to_the_batch_that_has_it"),
    Plant("probe-lends", "evg_barriers_let_start", condition("step_count", True),
          "cpu lending/does_not_go_from_an_empty_chain_that_only_watches_for_a_hang"),
    Plant("woken-chains-move-unsorted", "evg_advance_woken",
          call("list_empty", "true", having="woken", nth=1),
          "cpu turns/readers_that_a_write_wakes_together_go_by_rank"),
    Plant("discards-take-the-pool", "can_spare_version",
          returns("pool_has_room(pool_of(buf), buf->size)"),
          "cpu starving/discards_leave_most_of_the_pool_to_others"),
    Plant("refused-discard-fails", "version_awaits_fallback", returns("false"),
          "cuda pools/discards_behind_a_refused_one_wait_too_and_give_zeros"),
    Plant("stalled-files-keep-the-workers", "add_spare", returns("false"),
          "cpu files/more_that_have_stalled_than_there_are_workers_hold_up_no_other"),
    Plant("stalled-pages-keep-the-workers", "evg_workers_widen", returns(),
          "standin stalls/uploads_from_a_stalled_mapping_hold_up_no_other_copy"),
    Plant("batcher-freed-at-one-go", "evg_batcher_cancel_waiting", value("TURN_UNITS", "1 << 20"),
          "cpu bounded/when_a_batcher_with_a_long_line_is_freed"),
    Plant("rows-checked-one-by-one", "first_overlapping_row", returns("0"),
          "cpu bounded/when_millions_of_rows_are_copied_within_a_buffer_or_its_parts"),
    Plant("loop-frees-big-chains", "free_block", value("BIG_BLOCK", "SIZE_MAX"),
          "cpu bounded/when_a_chain_that_has_megabytes_of_uses_ends"),
]

LIMITS = [
    Plant("limits-not-shared", "share_out", store("sharers", 0, nth=-1),
          "cuda limits/by_default_fit_the_gpu_together_and_rise_again_when_devices_close"),
    Plant("new-limit-not-announced", "share_out", call("evg_engine_nudge"),
          "cuda limits/that_another_handle_raises_give_a_waiter_its_room"),
    Plant("reloads-pile-up", "is_over_budget", returns("false"),
          "cuda limits/bound_what_reloads_leave_behind_on_a_gpu_that_is_never_idle"),
    Plant("signatures-ignored", "take_signatures", returns("0"),
          "standin signatures/serve_on_a_driver_that_cannot_tell_a_kernel_s_parameters"),
    Plant("frozen-after-the-launch-was-added", "note_mutable_pointers", returns(),
          "cpu signatures/keep_a_frozen_buffer_from_a_pointer_that_is_not_const"),
    Plant("o-direct-refuses", "transfer/move/transfer", value("MAX_TRIES", 1),
          "cpu files/that_are_opened_with_o_direct_take_any_offset_size_and_memory"),
]

PLANTS = CLEARING + OVERLAPS + OVERLOAD + STARVING + LIMITS
