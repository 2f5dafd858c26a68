"""Faults in library steps, addresses, groups, and kept and paused items."""

from mutations import Plant, argument, call, condition, returns, store, value

CALLS = [
    Plant("functions-take-every-stream", "held_stream", returns("NULL"),
          "standin enqueue/slow_functions_hold_up_no_unrelated_chain"),
    Plant("slow-function-taken-for-quick", "holds_its_stream", returns("false"),
          "standin enqueue/slow_functions_hold_up_no_unrelated_chain"),
    Plant("urgent-chains-wait-for-a-function", "stream_instead_of", returns("NULL"),
          "standin enqueue/slow_urgent_functions_hold_up_no_unrelated_chain"),
    Plant("line-spills-behind-a-function", "evg_stream_is_shunned", returns("false"),
          "standin enqueue/chains_wait_for_a_full_stream_and_not_behind_a_slow_function"),
    Plant("download-passes-flows", "evg_fits_stream", value("ROLE_COMPUTE", "step->role"),
          "standin flows/a_download_behind_its_kernel_lines_up_behind_those_that_wait_as_flows"),
    Plant("functions-run-on-the-submitter", "serve_tasks", argument("serve", 1, True),
          "standin enqueue/slow_functions_hold_up_no_unrelated_chain"),
    Plant("submitter-sleeps-through-a-function", "take_turn", call("eventcount_wake"),
          "standin enqueue/what_waits_for_a_function_goes_on_without_the_loop"),
    Plant("done-overtakes-a-graph-s-function", "evg_task_call",
          call("evg_task_begin_call", "task_admit(task)"),
          "cpu enqueue/a_cancelled_run_has_its_done_only_after_the_last_function"),
    Plant("reason-dropped", "evg_note_reason", condition("explained", False),
          "cpu enqueue/calls_and_offloads_give_reasons_too"),
    Plant("reason-outlives-its-function", "cpu_run", call("evg_forget_reason"),
          "cpu enqueue/a_reason_is_only_that_of_the_function_which_failed"),
    Plant("failed-run-warms-the-graph", "evg_graph_replay",
          argument("evg_commands_run", 0, "graph->warm = true, engine"),
          "standin enqueue/a_run_whose_function_fails_skips_the_rest_of_the_graph"),
    Plant("capture-tried-in-each-run", "evg_graph_replay", store("tried"),
          "cuda capture/a_library_that_cannot_be_captured_is_called_in_every_run"),
    Plant("idle-function-captured", "capture_function", condition("after >", True),
          "cuda capture/a_library_that_cannot_be_captured_is_called_in_every_run"),
    Plant("capture-is-relaxed", "capture_strictly",
          value("CU_STREAM_CAPTURE_MODE_THREAD_LOCAL", "CU_STREAM_CAPTURE_MODE_RELAXED"),
          "cuda capture/a_library_that_cannot_be_captured_is_called_in_every_run"),
    Plant("list-captured-as-a-batch", "capture_command", condition("BE_SPANS", False),
          "standin enqueue/a_graph_gives_what_its_chain_gives"),
]

ADDRESSES = [
    Plant("address-of-unwritten-memory", "awaits_write", returns("false"),
          "cpu reaching/an_address_is_given_once_every_part_has_been_written"),
    Plant("address-forgotten", "evgpu_buf_address", value("BUF_EXPOSED", 0, nth=1),
          "cpu reaching/after_that_a_discard_keeps_the_memory_and_its_bytes"),
    Plant("address-under-a-graph-s-discard", "a_graph_discards", returns("false"),
          "cpu reaching/no_address_is_given_while_a_graph_would_clear_the_buffer"),
    Plant("label-cut-inside-a-character", "evg_text_length", returns("strnlen(text, limit)"),
          "cpu reaching/sentences_name_a_buffer_by_its_label"),
]

GROUPS = [
    Plant("write-tells-no-group", "evg_part_unsettle", returns(),
          "cpu groups/a_read_follows_the_writes_of_its_members_and_no_others"),
    Plant("joiner-taken-for-settled", "link_member", call("unsettle"),
          "cpu groups/a_read_follows_the_writes_of_its_members_and_no_others"),
    Plant("own-chain-s-write-sifted-out", "evg_group_sift", condition("written_by", False),
          "cpu groups/a_member_that_was_discarded_reads_as_zero"),
    Plant("write-passes-a-group-s-read", "blocker_in_groups", returns("NULL"),
          "cpu groups/a_write_follows_the_reads_of_each_group_that_had_its_part"),
    Plant("leaver-forgotten-at-once", "evgpu_group_remove", call("evg_oldest_user", "NEVER"),
          "cpu groups/a_write_follows_the_reads_of_each_group_that_had_its_part"),
    Plant("leaver-follows-later-reads", "blocker_in_groups", condition("last_reader", True),
          "cpu groups/a_write_follows_the_reads_of_each_group_that_had_its_part"),
    Plant("overlap-unseen-by-a-group", "evg_group_sift", value("BUF_OVERLAPS", 0),
          "cpu groups/are_ordered_with_a_wrap_that_overlaps_their_buffer"),
    Plant("spoiled-member-settled", "is_settled", value("MARK_SPOILED", 0),
          "cpu groups/a_graph_s_run_takes_one_and_any_other_use_is_refused"),
    Plant("range-discard-takes-half-a-part", "is_boundary", returns("true"),
          "cpu groups/a_discard_of_a_range_clears_and_mends_just_those_parts"),
]

KEEPING = [
    Plant("done-before-an-earlier-batch", "end_batch", call("list_empty", True),
          "cpu keeping/done_waits_for_earlier_batches_and_holds_up_no_other_item"),
    Plant("kept-item-outlives-a-failure", "end_batch", argument("end_stay", 1, 0),
          "cpu keeping/the_first_batch_that_fails_ends_the_item_at_once"),
    Plant("batch-of-kept-items-deserted", "note_departure", condition("staying", False),
          "cpu keeping/sequences_stay_in_one_batch_with_two_steps_in_flight"),
    Plant("kept-item-waits-for-the-delay", "evg_waiting_add", condition("kept", True),
          "cpu keeping/a_kept_item_does_not_wait_for_the_delay"),
    Plant("paused-item-batched", "enter_line", condition("paused", False),
          "cpu keeping/a_paused_item_is_in_no_batch_and_comes_back_to_its_place"),
]

PLANTS = CALLS + ADDRESSES + GROUPS + KEEPING
