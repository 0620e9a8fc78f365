//! Mistakes that the types catch. Each file in `rejected/` has the compiler's words beside it.

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}
