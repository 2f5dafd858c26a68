"""Faults that leave every result right, and let work wait: turns, pacing and bounded dispatches."""

from mutations import Plant, argument, call, condition, returns, store, value

PROGRESS = "progress progress/no_ready_step_waits_for_an_idle_stream_or_worker_or_loses_its_turn"

TURNS = [
    Plant("youngest-first", "enrol", argument("rank_of", 1, "(1 << 30) - @"),
          "cpu turns/a_full_stream_takes_the_most_urgent_and_then_the_oldest"),
    Plant("chain-priority-dropped", "enrol", argument("rank_of", 0, 0),
          "cpu turns/a_full_stream_takes_the_most_urgent_and_then_the_oldest"),
    Plant("workers-ignore-priority", "steps/offload/start",
          argument("evg_workers_post_ranked", 2, "rank_with_priority(@, 0)"),
          "cpu turns/so_do_the_workers"),
    Plant("workers-ignore-age", "steps/offload/start",
          argument("evg_workers_post_ranked", 2, "rank_of(rank_priority(@), 0)"),
          "cpu turns/an_older_chain_s_later_offload_goes_before_a_younger_one_s_first"),
    Plant("long-chain-loses-its-stream", "next_for", condition("wants_room", False),
          "cpu turns/long_chains_end_one_after_another"),
    Plant("newcomer-jumps-the-line", "has_turn", call("line_lets_pass", "true"),
          "cpu turns/a_chain_that_comes_just_as_there_is_room_goes_behind_older_ones"),
    Plant("tied-step-asks-for-no-room", "try_stream",
          condition("general", False, nth=-1),
          "cpu turns/long_chains_end_one_after_another"),
    Plant("no-urgent-stream", "evg_place", condition("chain_priority", False),
          "standin turns/an_urgent_chain_passes_a_flood_with_every_kind_of_step"),
    Plant("urgent-stream-waits-for-another", "place_urgent", condition("earlier urgent", True),
          "cpu turns/an_urgent_chain_that_waits_for_ordinary_work_holds_up_no_other"),
    Plant("urgent-chains-share-one-stream", "evg_idle_stream_for", returns("NULL"),
          "cpu turns/a_slow_urgent_kernel_leaves_the_idle_streams_to_other_urgent_chains"),
    Plant("urgent-line-misses-an-idle-stream", "offer_idle_streams", returns(),
          "cpu turns/a_stream_that_comes_free_goes_to_those_in_line_for_the_urgent_one"),
    Plant("copy-stays-in-a-companion-s-line", "try_stream",
          call("evg_park_on", "stream ? evg_park_in_line(chain, stream) "
               ": evg_park_on(chain, blocker, true)"),
          "standin turns/a_copy_whose_kernel_has_ended_does_not_wait_for_a_later_one"),
    Plant("urgent-timeline-waits-its-turn", "line_up", condition("urgent", False),
          "standin turns/"
          "the_driver_gets_an_urgent_step_before_those_that_were_handed_over_earlier"),
    Plant("background-work-fills-a-stream", "stream_has_room", condition("priority", False),
          "cpu turns/background_work_fills_a_quarter_of_a_stream"),
    Plant("urgent-done-waits", "chain_make_due", condition("chain_priority", False),
          "cpu turns/an_urgent_done_comes_before_those_that_are_due_already"),
    Plant("slow-launches-stay-on-one-thread", "sched/rescue/rescue", returns(),
          "cpu streams/a_kernel_that_was_quick_and_blocks_strands_no_chain_behind_it"),
    Plant("worker-left-idle", "base/post", condition("busy due_count", "!workers->count"),
          PROGRESS),
    Plant("stream-left-idle", "least_loaded", condition("general_count", "i < 1"), PROGRESS),
    Plant("line-ignores-rank", "line_first", condition("listed first <", True), PROGRESS),
]

LENDING = [
    Plant("nothing-lent", "sched/park", call("evg_chain_lend"),
          "cpu lending/goes_along_the_chains_that_an_urgent_one_waits_for"),
    Plant("loan-not-passed-on", "evg_chain_lend", store("parked", False),
          "cpu lending/goes_along_the_chains_that_an_urgent_one_waits_for"),
    Plant("loan-misses-queued-offload", "steps/offload/promote", returns(),
          "cpu lending/goes_along_the_chains_that_an_urgent_one_waits_for"),
    Plant("loan-misses-flow", "evg_flow_step_promote", returns(),
          "standin flows/so_does_one_that_an_urgent_chain_comes_to_wait_for"),
    Plant("after-all-lends-nothing", "evg_barriers_let_start", call("evg_chain_lend"),
          "cpu lending/goes_from_a_chain_that_waits_for_all_before_it"),
    Plant("after-all-lends-once", "evg_barriers_remove", call("evg_chain_lend"),
          "cpu lending/moves_on_to_each_of_those_in_turn"),
    Plant("barrier-borrows-nothing", "evg_barriers_add", call("evg_chain_lend"),
          "cpu lending/goes_to_a_barrier"),
    Plant("next-barrier-borrows-nothing", "sched/admit", call("evg_chain_lend"),
          "cpu lending/moves_on_to_the_next_barrier"),
]

PACING = [
    Plant("big-copy-not-cut", "evg_fits_stream", returns("true"),
          "standin flows/a_small_copy_is_queued_behind_two_pieces"),
    Plant("all-pieces-queued", "transfer/feed", call("capacity", "1 << 20"),
          "standin flows/a_middling_copy_and_a_staged_one_wait_while_two_pieces_are_queued"),
    Plant("middling-copies-pile-up", "evg_fits_stream", condition("PIECES_IN_FLIGHT", True),
          "standin flows/a_crowd_of_middling_copies_queues_no_more_than_a_few_pieces"),
    Plant("chosen-stream-s-copy-cut", "evg_fits_stream", condition("chosen", False),
          "standin flows/a_pinned_copy_on_a_chosen_stream_is_not_cut"),
    Plant("cancelled-flow-runs-on", "evg_flow_stops", store("status"),
          "standin flows/a_cancel_stops_one_at_the_next_piece"),
    Plant("cancelled-flow-stays-in-line", "evg_flow_recall", returns(),
          "standin flows/one_that_is_stopped_spoils_its_target_"
          "and_one_still_in_line_is_let_go_at_once"),
    Plant("flows-ignore-priority", "evg_flow_step_start",
          argument("evg_flow_start", 2, "rank_with_priority(@, 0)"),
          "standin flows/an_urgent_one_overtakes_an_older_one"),
    Plant("single-pieces-always-first", "flow_class", value("MAX_OVERTAKES", "1u << 30"),
          "standin flows/a_crowd_of_younger_single_pieces_does_not_starve_one"),
    Plant("flood-keeps-the-engine", "must_drain", returns("false"),
          "standin flows/an_endless_flood_of_copies_lets_another_stream_have_the_engine"),
    Plant("newcomer-passes-flows", "evg_fits_stream",
          condition("chosen", "@ || (!stream->bytes && bytes_of(step) <= MIB)"),
          "standin flows/a_middling_copy_and_a_staged_one_wait_while_two_pieces_are_queued"),
    Plant("lost-flow-s-memory-not-tainted", "steps/flow_step/open_ended", call("evg_step_taint"),
          "standin flows/a_fault_ends_one_and_its_memory_is_reported_as_lost"),
    Plant("flow-not-measured", "steps/flow_step/open_ended", store("measured"),
          "standin flows/big_copies_keep_their_bytes_their_order_and_their_measure"),
    Plant("pieces-start-at-one-offset", "evg_cut", store("offset"),
          "model --big --chains 120 cuda cuda"),
]

SLOTS = [
    Plant("small-copy-takes-a-worker", "evg_staging_take", returns("false"),
          "standin small_copies/need_no_worker_and_no_dispatch_between_their_steps"),
    Plant("slots-shared", "evg_staging_take", store("taken"),
          "standin small_copies/more_than_their_slots_hold_all_arrive"),
    Plant("slots-never-come-back", "evg_staging_give_back", returns(),
          "standin small_copies/give_their_slots_back"),
    Plant("upload-gathered-too-soon", "try_stream", condition("begins_on_host", False),
          "standin small_copies/an_upload_sees_what_its_chain_downloaded_through_an_alias"),
    Plant("step-follows-download-in-slots", "can_follow", condition("ends_on_host", False),
          "standin small_copies/what_follows_a_download_waits_"
          "until_the_loop_has_put_its_bytes_in_place"),
]


def unbounded(name, function, test, nth=None):
    return Plant(f"unbounded-{name}", function, value("TURN_UNITS", "1 << 20", nth=nth),
                 f"cpu bounded/{test}")


BOUNDS = [
    unbounded("mail", "take_news", "when_async_steps_complete_together"),
    unbounded("retiring", "catch_up", "when_a_deep_stream_finished_while_the_loop_was_away"),
    unbounded("scratch", "wind_up", "when_one_long_chain_is_skipped_and_lets_go_of_its_scratch"),
    unbounded("sweep", "sched/sweep", "when_a_loss_ends_many_that_wait_in_the_library"),
    unbounded("waking", "evg_advance_woken", "when_one_long_chain_starts_and_reports", nth=1),
    unbounded("refill", "evg_refill", "when_a_long_chain_gets_its_turn_on_a_full_stream"),
    unbounded("timeouts", "evg_timeouts_expire", "when_many_time_out_or_are_cancelled"),
    Plant("unbounded-chain", "evg_chain_advance", condition("units <=", False),
          "cpu bounded/when_one_long_chain_starts_and_reports"),
    Plant("unbounded-dispatch", "work_until", store("late", False),
          "cpu bounded/when_room_comes_and_the_handle_falls_idle"),
    Plant("clock-seldom-read", "run_callbacks", value("CLOCK_STRIDE", 1000),
          "cpu bounded/when_light_callbacks_turn_heavy"),
    Plant("timeout-overtakes-news", "evg_timeouts_expire", condition("heard_until", False),
          "cpu bounded/when_offloads_ended_while_the_loop_was_away_and_none_of_them_times_out"),
]

PLANTS = TURNS + LENDING + PACING + SLOTS + BOUNDS
