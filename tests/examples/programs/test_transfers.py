"""The examples of the manual's pages on transfers, decoding and peers. The programs have the
checks."""

from programs import BUILD, configured, main, on_every_device

PROGRAM = BUILD / "tests/examples/programs/transfers"


@on_every_device()
class Transfers:
    def test_weights_are_loaded_and_shared(self):
        self.succeed(PROGRAM, "weights")

    def test_a_padded_frame_is_packed(self):
        self.succeed(PROGRAM, "rows")

    def test_sequences_decode_in_full_batches_while_some_leave(self):
        self.succeed(BUILD / "tests/examples/programs/decode")

    def test_a_sequence_s_pages_go_to_another_process(self):
        if not configured("UCX"):
            self.skipTest("built without UCX")
        self.succeed(BUILD / "tests/examples/programs/handover")

    def test_a_step_waits_for_a_socket_until_its_deadline(self):
        self.succeed(PROGRAM, "socket")


if __name__ == "__main__":
    main()
