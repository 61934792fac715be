//! The views that take no more than a few lines.

use crate::args::{self, Cli};
use crate::output::Output;
use crate::{run, text};
use anyhow::Result;
use clap::CommandFactory;
use flat_latency::{CallCount, Locks, Stat};

pub fn count(arguments: &args::Timing) -> Result<u8> {
    let options = arguments.probes.all.iter().cloned().fold(CallCount::new(), CallCount::probe);
    run::report(options, &arguments.run, |counts| &counts.coverage, text::count::draw)
}

pub fn stat(arguments: &args::Stat) -> Result<u8> {
    let options = args::flatten(&arguments.events).into_iter().fold(Stat::new(), Stat::event);
    run::report(options, &arguments.run, |counts| &counts.coverage, text::stat::draw)
}

pub fn locks(arguments: &args::Locks) -> Result<u8> {
    let mut options = Locks::new();
    if let Some(frames) = arguments.stack {
        options = options.stack(frames);
    }
    run::report(options, &arguments.run, |waits| &waits.coverage, text::locks::draw)
}

pub fn doctor(arguments: &args::Output) -> Result<u8> {
    let mut output = Output::open(arguments)?;
    output.write(&flat_latency::doctor::examine(), text::doctor::draw)?;
    output.finish(None).map(|()| 0)
}

pub fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "flat-probe", &mut script);
    // For a name with a hyphen, the generator spells bash's cases otherwise than it tests them.
    print(String::from_utf8(script)?.replace("flat__subcmd__probe", "flat__probe").as_bytes())
}

/// One page, with a section for each view.
pub fn man() -> Result<u8> {
    let (mut command, mut page) = (Cli::command().disable_help_subcommand(true), Vec::new());
    command.build();
    let whole = clap_mangen::Man::new(command.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    for view in command.get_subcommands() {
        let mut section = Vec::new();
        let man = clap_mangen::Man::new(view.clone());
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        // Each part begins by defining an apostrophe, and has headings of the top level.
        let section = String::from_utf8(section)?
            .replace(".SH DESCRIPTION\n", "")
            .replace("\n.SH ", "\n.SS ");
        let examples = view
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default()
            .replace('\\', "\\e")
            .replace('-', "\\-");
        page.extend(
            format!(
                ".SH \"FLAT\\-PROBE {}\"\n{section}.PP\n.nf\n{examples}\n.fi\n",
                view.get_name().to_uppercase()
            )
            .bytes(),
        );
    }
    page.extend(b".SH \"EXIT STATUS\"\n0 on success, 1 for a failure, 2 for a mistake in the command line, and 3 for a broken budget or limit.\nA started command's own failure is passed on, and outranks 3.\n");
    print(&page)
}

fn print(bytes: &[u8]) -> Result<u8> {
    let mut output = Output::open(&args::Output { json: false, output: None, html: None })?;
    output.write(&(), |()| String::from_utf8_lossy(bytes).into_owned()).map(|()| 0)
}
