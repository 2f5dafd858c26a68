"""Faults in files, spans, parts, sharing, async steps, graphs and the batcher. Some of each are
left to the model check, to show that it judges that feature."""

from mutations import Plant, argument, call, condition, returns, store, value

MODEL = "model --chains 20000 cpu cpu"

FILES = [
    Plant("short-file-succeeds", "move_file", value("FILE_ENDED", 0),
          "cpu files/one_that_cannot_be_read_fails_the_copy_with_the_offset_and_the_cause"),
    Plant("any-failed-offset-told", "do_host_stage", condition("failed_at <", True),
          "cpu files/one_that_cannot_be_read_fails_the_copy_with_the_offset_and_the_cause"),
    Plant("failed-write-succeeds", "move_file", value("errno", 0),
          "cpu files/so_does_one_that_cannot_be_written_and_no_signal_is_raised"),
    Plant("appending-file-written", "check_writable", returns(0),
          "cpu files/so_does_one_that_cannot_be_written_and_no_signal_is_raised"),
    Plant("writes-contend-for-the-file", "go_to_worker", store("writing"),
          "cpu files/are_written_a_piece_at_a_time_and_a_cancel_drops_those_that_wait"),
    Plant("stalled-files-take-every-chunk", "add_spare", returns("false"),
          "cpu files/more_that_have_stalled_than_there_are_workers_hold_up_no_other"),
    Plant("file-read-from-its-start", "move_span", store("at", "source_offset", having="source"),
          MODEL),
]

SPANS = [
    Plant("neighbours-not-merged", "evg_merge_neighbours", call("are_neighbours", False),
          "standin spans/neighbours_take_one_driver_call_and_so_does_a_list_of_rows"),
    Plant("strangers-merged", "are_neighbours", condition("src_offset", True),
          "cpu spans/short_lists_in_any_order"),
    Plant("uneven-list-taken-for-rows", "find_rows", call("memcmp", 0),
          "cpu spans/lists_that_are_rows_or_nearly"),
    Plant("rows-not-found", "find_rows", returns(),
          "standin spans/neighbours_take_one_driver_call_and_so_does_a_list_of_rows"),
    Plant("destinations-may-overlap", "evg_check_destinations",
          condition("size dst_offset", False),
          "cpu spans/past_a_buffer_or_a_limit_are_refused_with_the_cause"),
    Plant("source-may-overlap-destination", "check_sources_apart", returns("true"),
          "cpu spans/within_one_buffer_may_interleave_but_not_overlap"),
    Plant("pitch-may-overflow", "check_rows", call("__builtin_mul_overflow", "@ && 0"),
          "cpu spans/past_a_buffer_or_a_limit_are_refused_with_the_cause"),
    Plant("any-list-mends", "steps/add_spans", argument("evg_use_buffer", 7, True, having="DST"),
          "cpu spans/make_sound_only_what_one_of_them_covers"),
    Plant("every-piece-takes-the-first-rows", "list_spans", store("first_row"),
          "standin spans/rows_longer_than_a_piece"),
    Plant("list-s-sources-unordered", "steps/add_spans",
          argument("evg_use_parts", 3, "spans", having="number sources"),
          "cpu parts/a_list_uses_those_of_its_spans_and_mends_those_that_one_covers"),
]

PARTS = [
    Plant("parts-share-one-order", "evg_use_buffer", condition("parts", False),
          "cpu parts/a_step_waits_only_for_those_that_it_touches"),
    Plant("earlier-uses-not-looked-at-again", "try_start", store("resumes", False),
          "cpu parts/a_step_on_many_waits_for_the_writer_of_each"),
    Plant("last-part-unordered", "buf_parts_in", condition("size", "@ > buf->parts->size"),
          MODEL),
    Plant("partial-write-mends-part", "range_covers_part", returns("true"),
          "cpu parts/a_cancelled_write_spoils_its_own_and_a_covering_one_mends_them"),
    Plant("parts-start-sound", "evg_buf_partition", value("mark", 0, nth=1),
          "cpu parts/start_as_spoiled_as_the_buffer_"
          "and_a_discard_mends_a_hundred_thousand_in_place"),
    Plant("any-span-mends-part", "evg_use_parts", call("range_covers_part", True),
          "cpu parts/a_list_uses_those_of_its_spans_and_mends_those_that_one_covers"),
    Plant("loan-blocks-every-part", "is_lent", returns("true"),
          "cpu parts/are_given_to_evbuffers_one_by_one"),
    Plant("busy-buffer-partitioned", "evgpu_buf_partition", condition("claims", False),
          "cpu parts/partitioning_is_refused_while_anything_uses_the_buffer"),
]

SHARING = [
    Plant("frozen-under-a-writer", "evg_buf_is_being_written", returns("false"),
          "cpu sharing/freezing_waits_for_writers_even_cancelled_ones_but_not_for_readers"),
    Plant("frozen-though-spoiled", "evg_buf_freeze", call("evg_check_sound", 0),
          "cpu sharing/a_spoiled_buffer_cannot_be_frozen_until_it_is_sound"),
    Plant("written-though-discarded", "end_write", value("ACCESS_DISCARDS", 0),
          "cpu reaching/an_address_is_given_once_every_part_has_been_written"),
    Plant("frozen-under-a-graph", "evg_graph_start", store("graph_writes"),
          "cpu sharing/a_graph_that_writes_a_buffer_keeps_it_from_being_frozen"),
    Plant("frozen-buffer-written", "check_uses", condition("EVGPU_BUF_READONLY", False),
          "cpu sharing/a_chain_that_writes_a_frozen_buffer_is_refused_even_if_it_was_built_before"),
    Plant("discard-moves-shareable-buffer", "evg_buf_rename", value("EVGPU_BUF_SHAREABLE", 0),
          "cpu sharing/a_discard_leaves_a_busy_shareable_buffer_its_memory"),
    Plant("import-counts-against-the-limit", "evg_pool_give_back", condition("imported", True),
          "cpu sharing/an_import_is_the_same_memory_read_only_and_counts_against_no_limit"),
    Plant("first-holder-keeps-the-memory", "evg_slab_unshare", store("allocated"),
          "standin sharing/buffers_and_handles_go_in_any_order"),
    Plant("import-holds-nothing", "evg_slab_import", call("atomic_fetch_add"),
          "model --chains 4000 cuda cuda"),
]

ASYNC = [
    Plant("completion-s-status-lost", "evgpu_complete", store("status", 0),
          "cpu async_calls/may_complete_inside_start_and_fail_their_chain"),
    Plant("cancel-not-told", "deliver_cancel", returns(),
          "cpu async_calls/a_cancel_or_a_timeout_is_told_once_and_done_does_not_wait"),
    Plant("cancel-told-after-complete", "deliver_cancel", condition("completed", False),
          "cpu async_calls/on_cancel_is_not_called_if_a_callback_cancels_and_completes"),
    Plant("closing-not-told", "evg_async_calls_close", returns(),
          "cpu async_calls/freeing_the_handle_tells_each_even_if_it_was_told_before"),
    Plant("async-step-starts-though-halted", "deliver_start", call("task_admit", "BE_OK"), MODEL),
]

GRAPHS = [
    Plant("graph-never-built", "evg_graph_prepare", condition("graph_new", False),
          "cuda graphs/a_run_of_76_launches_takes_at_most_4_driver_calls_beside_polls"),
    Plant("graph-built-before-its-memory", "evg_graph_start", condition("memory_ready", True),
          "standin graphs/the_first_run_waits_for_memory_that_is_still_growing"),
    Plant("graph-reads-what-it-wrote", "merge_uses", condition("ACCESS_MENDS", False),
          "cpu graphs/read_only_what_they_have_not_written_whole_and_spoil_as_a_whole"),
    Plant("runs-overlap", "steps/record", value("ACCESS_WRITE", "ACCESS_READ"),
          "cpu graphs/runs_follow_one_another_and_a_cancelled_one_spoils_no_later_one"),
    Plant("replay-stops-part-way", "evg_flow_stops", store("runs_to_its_end", False),
          "cuda graphs/a_replay_that_is_cancelled_during_its_first_call_runs_to_its_end"),
    Plant("discard-moves-graph-s-buffer", "evg_buf_rename", condition("graphs", False),
          "cpu graphs/"
          "hold_their_buffers_and_modules_without_making_them_busy_or_letting_them_move"),
    Plant("long-replay-not-paced", "evg_command_weight", condition("handle", True),
          "cuda graphs/a_long_replay_never_fills_the_driver_s_queue"),
    Plant("graph-forgets-later-uses", "merge_uses", store("flags", nth=-1), MODEL),
    Plant("graph-keeps-caller-s-values", "keep_command", store("value", "from->args[i]"), MODEL),
]

BATCHER = [
    Plant("deadlines-ignored", "batch/pick", condition("ends_at", False),
          "cpu overload/an_item_that_would_be_late_is_passed_over_by_its_key_s_own_times"),
    Plant("keys-share-their-times", "hash_pair", returns("a"),
          "cpu overload/an_item_that_would_be_late_is_passed_over_by_its_key_s_own_times"),
    Plant("leaving-items-all-due", "let_leave", value("MAX_LEAVING_DUE", "1 << 30"),
          "cpu batcher/a_flood_of_items_that_leave_holds_up_no_batch_and_counts_as_queued"),
    Plant("passed-over-key-loses-its-turn", "is_outranked", returns("true"),
          "cpu overload/a_key_keeps_the_turn_of_an_item_that_it_passed_over"),
    Plant("hopeless-batch-stays-full", "batch/shrink", returns("false"),
          "cpu overload/a_batch_that_would_outlast_every_timeout_is_made_smaller"),
    Plant("late-item-stays-late", "evg_waiting_reconsider", returns(),
          "cpu overload/a_late_item_runs_once_no_other_waits_or_when_it_gets_more_time"),
    Plant("one-stall-believed", "median_of", returns("value[0]"),
          "cpu overload/one_stall_of_every_slot_is_not_held_against_a_key"),
    Plant("one-stall-counted-for-each-slot", "evg_estimate_learn", condition("round_began", True),
          "cpu overload/one_stall_of_every_slot_is_not_held_against_a_key"),
    Plant("ended-item-times-out", "item_has_ended", returns("false"),
          "cpu batcher/a_timeout_spares_an_item_whose_batch_ended_before_the_loop_looked"),
    Plant("batch-exceeds-max-cost", "evg_waiting_take", argument("pick", 3, "UINT64_MAX"),
          "cpu batcher/takes_the_first_item_s_key_in_order_until_one_does_not_fit"),
    Plant("delay-never-ends", "follow_delay", call("evg_timeout_set"),
          "cpu batcher/with_a_delay_a_key_is_due_at_a_limit_or_at_that_age"),
    Plant("scratch-freed-before-the-items", "batch/submit", store("stays_open"),
          "cpu batcher/the_chain_s_scratch_lasts_until_the_last_item_s_done_and_the_slot_longer"),
    Plant("batch-built-amid-callbacks", "can_build", condition("delivering", True),
          "cpu batcher/a_newcomer_waits_for_the_callbacks_of_a_batch_that_has_ended"),
    Plant("refused-batch-retried-at-once", "build_batch", store("held_back"),
          "cpu batcher/after_eagain_the_next_batch_waits_for_the_one_in_flight"),
    Plant("item-misses-its-batch-s-failure", "end_batch", store("status", 0), MODEL),
    Plant("item-priority-dropped", "add_item", argument("rank_of", 0, 0), MODEL),
]

PLANTS = FILES + SPANS + PARTS + SHARING + ASYNC + GRAPHS + BATCHER
