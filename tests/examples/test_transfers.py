"""The examples of the manual's page on transfers; transfers.c has the checks."""

from programs import BUILD, main, on_every_device

PROGRAM = BUILD / "tests/examples/transfers"


@on_every_device()
class Transfers:
    def test_weights_are_loaded_and_shared(self):
        self.succeed(PROGRAM, "weights")

    def test_a_padded_frame_is_packed(self):
        self.succeed(PROGRAM, "rows")

    def test_a_cancelled_sequence_spoils_only_its_own_page(self):
        self.succeed(PROGRAM, "pages")

    def test_a_step_waits_for_a_socket_until_its_deadline(self):
        self.succeed(PROGRAM, "socket")


if __name__ == "__main__":
    main()
