//! The terminal, taken whole and given back however the run ends.

use super::{Key, Line, Terminal};
use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use std::io::{self, Write};
use std::time::Duration;

pub struct Screen(());

impl Screen {
    pub fn take() -> Result<Self> {
        // A panic's message would vanish with the alternate screen.
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            usual(panic)
        }));
        let screen = Self(());
        terminal::enable_raw_mode()
            .and_then(|()| {
                execute!(
                    io::stdout(),
                    terminal::EnterAlternateScreen,
                    terminal::DisableLineWrap,
                    cursor::Hide
                )
            })
            .context("cannot take the terminal")?;
        Ok(screen)
    }
}

impl Terminal for Screen {
    fn key(&mut self) -> io::Result<Option<Key>> {
        if !event::poll(Duration::ZERO)? {
            return Ok(None);
        }
        let Event::Key(key) = event::read()? else { return Ok(Some(Key::Redraw)) };
        Ok(Some(match key.code {
            KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => Key::Quit,
            KeyCode::Char('q') | KeyCode::Esc => Key::Quit,
            KeyCode::Up | KeyCode::Char('k') => Key::Move(-1),
            KeyCode::Down | KeyCode::Char('j') => Key::Move(1),
            KeyCode::PageUp => Key::Move(-10),
            KeyCode::PageDown => Key::Move(10),
            KeyCode::Left | KeyCode::Char('<') => Key::Sort(-1),
            KeyCode::Right | KeyCode::Char('>' | 's') => Key::Sort(1),
            KeyCode::Char('r') => Key::Reverse,
            KeyCode::Char('c') => Key::Cumulate,
            KeyCode::Char('d') => Key::SwitchDetail,
            _ => Key::Redraw,
        }))
    }

    fn show(&mut self, draw: impl FnOnce([usize; 2]) -> Vec<Line>) -> io::Result<()> {
        let (columns, rows) = terminal::size()?;
        let (lines, mut out) = (draw([columns, rows].map(usize::from)), Vec::new());
        for row in 0..rows {
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            if let Some(Line { text, is_marked }) = lines.get(usize::from(row)) {
                let (text, look) = (
                    text.chars().take(columns.into()).collect::<String>(),
                    if *is_marked { Attribute::Reverse } else { Attribute::Reset },
                );
                queue!(out, SetAttribute(look), Print(text), SetAttribute(Attribute::Reset))?;
            }
        }
        io::stdout().write_all(&out).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
